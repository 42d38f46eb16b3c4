"""The real MinkowskiEngine, with its own coordinate manager and kernel maps."""

import collections
import collections.abc
import warnings
from functools import cached_property
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from lightning_uq.sparse.engines.torch import make_sites as make_torch_sites
from lightning_uq.sparse.keys import coords_of, events_of
from lightning_uq.sparse.sites import Sites

# Its last release still imports this from where Python 3.9 had it.
vars(collections).setdefault("Sequence", collections.abc.Sequence)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*compiled with CPU_ONLY")
    me: Any = import_module("MinkowskiEngine")


class MinkowskiSites(Sites):
    def __init__(self, manager: Any, key: Any) -> None:
        self._manager, self._key = manager, key

    @cached_property
    def event(self) -> Tensor:
        return self._manager.get_coordinates(self._key)[:, 0].long()

    @cached_property
    def coarser(self) -> "MinkowskiSites":
        return MinkowskiSites(self._manager, self._manager.stride(self._key, 2))

    def convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(_SAME, features, kernel, self._key, self._key)

    def down(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(_DOWN, features, kernel, self._key, self.coarser._key)

    def up(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(_UP, features, kernel, self.coarser._key, self._key)

    def _apply(
        self, kind: tuple[Any, Any], features: Tensor, kernel: Tensor, source: Any, target: Any
    ) -> Tensor:
        function, generator = kind
        features = features.to(kernel.dtype)
        return function.apply(features, kernel, generator, _MODE, source, target, self._manager)


def _generator(size: int, stride: int) -> Any:
    return me.KernelGenerator(kernel_size=size, stride=stride, dilation=1, dimension=3)


_MODE = import_module("MinkowskiEngineBackend._C").ConvolutionMode.DEFAULT
_SAME = me.MinkowskiConvolutionFunction, _generator(3, 1)
_DOWN = me.MinkowskiConvolutionFunction, _generator(2, 2)
_UP = me.MinkowskiConvolutionTransposeFunction, _generator(2, 2)


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu" or me.is_cuda_available()


def make_sites(keys: Tensor) -> Sites:
    if not len(keys):
        # MinkowskiEngine fails on a batch with no voxel, and there is nothing to compute.
        return make_torch_sites(keys)
    coords = torch.column_stack([events_of(keys), coords_of(keys)]).int()
    # Distinct coordinates keep their order at stride 1.
    tensor = me.SparseTensor(torch.empty(len(keys), 1, device=keys.device), coords)
    return MinkowskiSites(tensor.coordinate_manager, tensor.coordinate_map_key)
