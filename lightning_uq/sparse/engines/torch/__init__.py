"""The engine for any device, in plain torch: gather, one batched product, and sum.

It keeps no gathered rows for the backward pass, and waits for the device once for each batch. Every
sum is an `embedding_bag`, which adds in float32 and in a fixed order, with no atomics.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lightning_uq.sparse import keys as site_keys
from lightning_uq.sparse.engines.torch.levels import find_levels
from lightning_uq.sparse.engines.torch.maps import KernelMap, Level, mapped_levels
from lightning_uq.sparse.sites import Sites


class TorchSites(Sites):
    """The sites of the first of `levels`. The others are the coarser ones."""

    def __init__(self, levels: list[Level]) -> None:
        self._levels = levels
        self.keys, self.neighbours = levels[0].keys, levels[0].neighbours

    @cached_property
    def event(self) -> Tensor:
        return site_keys.events_of(self.keys)

    @cached_property
    def coarser(self) -> "TorchSites":
        self._map_down()
        return TorchSites(self._levels[1:])

    def convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        return _convolve(features, kernel, self.neighbours)

    def down(self, features: Tensor, kernel: Tensor) -> Tensor:
        return _convolve(features, kernel, self._map_down())

    def up(self, features: Tensor, kernel: Tensor) -> Tensor:
        return _convolve(features, kernel, self._map_down().transposed())

    def _map_down(self) -> KernelMap:
        while (down := self._levels[0].down) is None:
            # The network is deeper than was announced, which costs another wait.
            self._levels = mapped_levels(find_levels(self.keys, 2))
        return down


def _convolve(features: Tensor, kernel: Tensor, kernel_map: KernelMap) -> Tensor:
    expected = (kernel_map.inputs.count, kernel.shape[1]), len(kernel_map.first_blocks)
    if (features.shape, len(kernel)) != expected:
        raise ValueError(f"features {features.shape} and kernel {kernel.shape} do not fit here")
    device = features.device.type
    if torch.is_autocast_enabled(device) and kernel.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        features, kernel = features.to(dtype), kernel.to(dtype)
    return _Convolution.apply(features, kernel, kernel_map)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, kernel_map: KernelMap) -> Tensor:
        weights = kernel_map.weights(kernel)
        # Keeping the blocks' weights saves a launch, and is worth it unless they are very large.
        is_kept = weights.numel() <= 3 * features.numel()
        ctx.save_for_backward(features, weights if is_kept else kernel)
        ctx.kernel_map = kernel_map
        return kernel_map.outputs.sum(kernel_map.gather(features, kernel_map.inputs).bmm(weights))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, kernel), kernel_map = ctx.saved_tensors, ctx.kernel_map
        of_features = of_kernel = None
        arriving = kernel_map.gather(gradient, kernel_map.outputs)
        if ctx.needs_input_grad[1]:
            by_block = kernel_map.gather(features, kernel_map.inputs).mT.bmm(arriving)
            of_kernel = kernel_map.sum_by_offset(by_block)
        if ctx.needs_input_grad[0]:
            of_features = kernel_map.inputs.sum(arriving.bmm(kernel_map.weights(kernel).mT))
        return of_features, of_kernel, None


def runs_on(device: torch.device) -> bool:
    return True


def make_sites(keys: Tensor) -> TorchSites:
    return TorchSites(mapped_levels(find_levels(keys, 1)))


def sites_of_voxels(image: Tensor, coords: Tensor, levels: int) -> tuple[TorchSites, Tensor]:
    """Return the sites of voxels in any order, and each voxel's row among them."""
    keys = site_keys.pack_unchecked(image, coords)
    found = find_levels(keys, levels, site_keys.are_in_range(image, coords))
    sites = TorchSites(mapped_levels(found))
    return sites, torch.searchsorted(sites.keys, keys)
