"""The reference engine: gather, multiply, scatter, on any device."""

import torch
from torch import Tensor

from lightning_uq.sparse.engines.pairs import PairedSites, Pairs


class TorchSites(PairedSites):
    @staticmethod
    def _apply(features: Tensor, kernel: Tensor, kernel_map: Pairs) -> Tensor:
        gathered = features.index_select(0, kernel_map.inputs)
        by_offset = gathered.split(kernel_map.starts.diff().tolist())
        products = torch.cat([rows @ w for rows, w in zip(by_offset, kernel, strict=True)])
        output = features.new_zeros(kernel_map.output_rows, kernel.shape[2])
        return output.index_add(0, kernel_map.outputs, products.to(output.dtype))


def runs_on(device: torch.device) -> bool:
    return True


make_sites = TorchSites
