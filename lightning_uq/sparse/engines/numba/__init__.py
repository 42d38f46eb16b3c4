"""The tuned CPU engine. It computes in float32."""

import numba
import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse.engines.numba import kernels
from lightning_uq.sparse.engines.numba.maps import neighbour_pairs
from lightning_uq.sparse.engines.numba.vectors import LANES
from lightning_uq.sparse.engines.pairs import PairedSites, Pairs
from lightning_uq.sparse.keys import NEIGHBOUR_STEPS
from lightning_uq.sparse.sites import CompiledConvolution

_STEPS = np.array(NEIGHBOUR_STEPS)


class NumbaSites(PairedSites):
    def _map_neighbours(self) -> Pairs:
        _threads()
        inputs, outputs, starts = map(torch.from_numpy, neighbour_pairs(self.keys.numpy(), _STEPS))
        return Pairs(inputs, outputs, starts, len(self.keys), len(self.keys))

    @staticmethod
    def _apply(features: Tensor, kernel: Tensor, kernel_map: Pairs) -> Tensor:
        # The kernels check no bounds.
        expected = (kernel_map.input_rows, kernel.shape[1]), len(kernel_map.starts) - 1
        if (features.shape, len(kernel)) != expected:
            raise ValueError(f"features {features.shape} and kernel {kernel.shape} do not fit here")
        if not torch.is_grad_enabled():
            return _convolve(features.float(), kernel.float(), kernel_map)
        engine = kernel_map, _convolve, _weight_gradient
        return CompiledConvolution.apply(features.float(), kernel.float(), engine)


def _convolve(features: Tensor, kernel: Tensor, pairs: Pairs) -> Tensor:
    padded = _pad(kernel)
    _, ins, outs = padded.shape
    result = torch.empty(pairs.output_rows, outs, dtype=torch.float32)
    kernels.convolve(
        _flat(features), _flat(padded), *_lists(pairs), ins, outs, _flat(result), _threads()
    )
    return result if padded is kernel else result[:, : kernel.shape[2]].clone()


def _weight_gradient(features: Tensor, gradient: Tensor, pairs: Pairs) -> Tensor:
    padded = _pad(gradient)
    ins, outs = features.shape[1], padded.shape[1]
    _threads()
    sums = kernels.weight_gradient(_flat(features), _flat(padded), *_lists(pairs), ins, outs)
    return torch.from_numpy(sums).view(-1, ins, outs)[..., : gradient.shape[1]]


def _pad(values: Tensor) -> Tensor:
    """Pad the last axis with zeros, to a multiple of the SIMD vector length."""
    missing = -values.shape[-1] % LANES
    return torch.nn.functional.pad(values, (0, missing)) if missing else values


def _flat(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().numpy().reshape(-1)


def _lists(pairs: Pairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return pairs.inputs.numpy(), pairs.outputs.numpy(), pairs.starts.numpy()


def _threads() -> int:
    """Make numba use as many threads as torch does."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Starting numba's threads resets torch's count, as the two share OpenMP.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu"


make_sites = NumbaSites
