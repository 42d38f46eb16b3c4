"""The tuned CPU engine. It computes in float32."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse.engines.numba import functions, pools
from lightning_uq.sparse.engines.numba.maps import KernelMap, neighbour_maps, parent_maps
from lightning_uq.sparse.engines.numba.process import keep_freed_memory, use_torchs_threads
from lightning_uq.sparse.engines.numba.vectors import LANES
from lightning_uq.sparse.keys import events_of
from lightning_uq.sparse.sites import FusingSites, KernelStep, Step

# A kernel map, and its transpose.
_Maps = tuple[KernelMap, KernelMap]


class NumbaSites(FusingSites):
    width_step = LANES

    def __init__(self, keys: Tensor) -> None:
        keep_freed_memory()
        self.keys, self._threads = keys, use_torchs_threads()

    @cached_property
    def event(self) -> Tensor:
        return events_of(self.keys)

    @property
    def coarser(self) -> "NumbaSites":
        return self._stride[0]

    def convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, KernelStep("convolve", kernel))

    def down(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, KernelStep("down", kernel))

    def up(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, KernelStep("up", kernel))

    def run(self, steps: Sequence[Step], features: Tensor, plus: Tensor | None = None) -> Tensor:
        features, passes = _dense(features), list[functions.Pass]()
        rows, width = features.shape
        for step in steps:
            fits = width % LANES == 0
            if isinstance(step, KernelStep):
                maps, (offsets, ins, outs) = self._maps(step.kind), step.kernel.shape
                fits &= (rows, offsets) == (maps[0].input_rows, len(maps[0].lists))
                fits &= width == ins and outs % LANES == 0
                passes.append(functions.ConvolutionPass(_dense(step.kernel), maps, self._threads))
                rows, width = len(maps[0].work), outs
            else:
                for each in step.state:
                    fits &= each.shape == (width,) and _dense(each) is each
                passes.append(functions.NormPass(step, rows, width, features))
            if not fits:
                raise ValueError(f"features {features.shape} and these weights do not fit here")
        if plus is not None:
            plus, last = _dense(plus), steps[-1]
            keeps_sites = isinstance(last, KernelStep) and last.kind == "convolve"
            if plus.shape != (rows, width) or not keeps_sites:
                raise ValueError(f"these steps and a shortcut {plus.shape} do not fit here")
        return functions.run(passes, features, plus)

    def pool(self, features: Tensor, gates: Tensor | None, images: int, *, relu: bool) -> Tensor:
        starts = np.searchsorted(self.event.numpy(), np.arange(images + 1))
        gates = features.new_empty(len(features), 0) if gates is None else gates
        if starts[0] or not starts[-1] == len(self.keys) == len(features) == len(gates):
            raise ValueError(f"features {features.shape} of {images} images do not fit here")
        padded, floor = _dense(_padded(features, 1)), 0.0 if relu else -math.inf
        pooled = functions.Pool.apply(padded, _dense(gates), starts, floor)
        return pooled[:, pools.MEAN :, : features.shape[1]]

    def _apply(self, features: Tensor, step: KernelStep) -> Tensor:
        _, ins, outs = step.kernel.shape
        if features.shape[1:] != (ins,):
            raise ValueError(f"features {features.shape} and {ins} channels do not fit here")
        result = self.run([KernelStep(step.kind, _padded(step.kernel, 2))], _padded(features, 1))
        return result[:, :outs].clone() if outs % LANES else result

    def _maps(self, kind: str) -> _Maps:
        if kind == "convolve":
            return self._neighbours
        return self._stride[1] if kind == "down" else self._stride[2]

    def _map_neighbours(self) -> _Maps:
        return neighbour_maps(self.keys.numpy())

    @cached_property
    def _neighbours(self) -> _Maps:
        return self._map_neighbours()

    @cached_property
    def _stride(self) -> tuple["NumbaSites", _Maps, _Maps]:
        coarse, down, up = parent_maps(self.keys.numpy())
        return type(self)(torch.from_numpy(coarse)), (down, up), (up, down)


def _dense(values: Tensor) -> Tensor:
    if not values.is_cpu:
        raise ValueError(f"the numba engine cannot read a tensor on {values.device}")
    if values.dtype is torch.float32 and values.is_contiguous():
        return values
    return values.float().contiguous()


def _padded(values: Tensor, axes: int) -> Tensor:
    """Pad the last `axes` axes with zeros, to multiples of the vector length."""
    shape = values.shape
    if not (shape[-1] % LANES or shape[-axes] % LANES):
        return values
    missing = 0, -shape[-1] % LANES, 0, -shape[-2] % LANES
    return torch.nn.functional.pad(values, missing[: 2 * axes])


def runs_on(device: torch.device) -> bool:
    return device.type == "cpu"


make_sites = NumbaSites
