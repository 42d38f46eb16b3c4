"""The GPU engine. Its maps are built on the device, and it follows autocast's precision."""

import os
from dataclasses import dataclass

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from lightning_uq.sparse.engines.triton import kernels
from lightning_uq.sparse.keys import neighbour_table
from lightning_uq.sparse.sites import CompiledConvolution, KeyedSites

_BLOCK_ROWS = 64
_ROWS_PER_SHARE = 2048
_MAX_SHARES = 64


@dataclass(frozen=True)
class Tables:
    """A kernel map: for each offset, the input row of every output row and the reverse, or −1."""

    sources: Tensor
    targets: Tensor

    def transposed(self) -> "Tables":
        return Tables(self.targets, self.sources)


class TritonSites(KeyedSites[Tables]):
    def _map_neighbours(self) -> Tables:
        table = neighbour_table(self.keys).int()
        return Tables(table, table.flip(0))

    def _map_parents(self, parent: Tensor, corner: Tensor, parents: int) -> tuple[Tables, Tables]:
        child = torch.arange(len(parent), device=parent.device)
        children = parent.new_full((8, parents), -1).index_put_((corner, parent), child).int()
        parent_at = parent.new_full((8, len(parent)), -1).index_put_((corner, child), parent).int()
        return Tables(children, parent_at), Tables(parent_at, children)

    @staticmethod
    def _apply(features: Tensor, kernel: Tensor, kernel_map: Tables) -> Tensor:
        offsets, rows = kernel_map.targets.shape
        if (features.shape, len(kernel)) != ((rows, kernel.shape[1]), offsets):
            raise ValueError(f"features {features.shape} and kernel {kernel.shape} do not fit here")
        device = features.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
        engine = kernel_map, _convolve, _weight_gradient
        return CompiledConvolution.apply(features.to(dtype).contiguous(), kernel.to(dtype), engine)


def block_sizes(offsets: int, ins: int, outs: int) -> dict[str, int]:
    """Return the kernels' compile-time constants. A matrix product needs sides of at least 16."""
    return {
        "OFFSETS": offsets,
        "INS": ins,
        "OUTS": outs,
        "BLOCK_ROWS": _BLOCK_ROWS,
        "BLOCK_INS": min(max(next_power_of_2(ins), 16), 32),
        "BLOCK_OUTS": min(max(next_power_of_2(outs), 16), 64),
    }


def _convolve(features: Tensor, kernel: Tensor, tables: Tables) -> Tensor:
    table = tables.sources
    rows, outs, sizes = table.shape[1], kernel.shape[2], block_sizes(*kernel.shape)
    result = features.new_empty(rows, outs)
    if rows:
        grid = cdiv(rows, _BLOCK_ROWS), cdiv(outs, sizes["BLOCK_OUTS"])
        with torch.cuda.device_of(features):
            kernels.convolve[grid](features, kernel.contiguous(), table, result, rows, **sizes)
    return result


def _weight_gradient(features: Tensor, gradient: Tensor, tables: Tables) -> Tensor:
    table = tables.sources
    (offsets, rows), ins, outs = table.shape, features.shape[1], gradient.shape[1]
    sizes = block_sizes(offsets, ins, outs)
    shares = min(cdiv(rows, _ROWS_PER_SHARE), _MAX_SHARES)
    sums = features.new_empty(shares, offsets, ins, outs, dtype=torch.float32)
    if rows:
        grid = shares * offsets, cdiv(ins, sizes["BLOCK_INS"]), cdiv(outs, sizes["BLOCK_OUTS"])
        with torch.cuda.device_of(features):
            kernels.weight_gradient[grid](features, gradient, table, sums, rows, **sizes)
    return sums.sum(dim=0).to(features.dtype)


def runs_on(device: torch.device) -> bool:
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


make_sites = TritonSites
