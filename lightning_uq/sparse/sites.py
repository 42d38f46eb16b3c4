"""The interface between networks and engines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse import keys as site_keys

Map = TypeVar("Map")
# How many values a draw for dropout can take.
DRAWS = 2**16


class Sites(ABC):
    """The lit voxels of a batch at one resolution. Features are `[sites, channels]`, in its order.

    Kernels are `[offsets, channels in, channels out]`, with MinkowskiEngine's order of offsets.
    Maps are built when first needed and then kept, so all passes and networks share them.
    """

    @property
    @abstractmethod
    def event(self) -> Tensor:
        """Each site's image in the batch."""

    @property
    @abstractmethod
    def coarser(self) -> "Sites":
        """The sites at half this resolution."""

    @abstractmethod
    def convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        """A 3³ convolution that keeps these sites."""

    @abstractmethod
    def down(self, features: Tensor, kernel: Tensor) -> Tensor:
        """A 2³ convolution of stride 2, from these sites to the coarser ones."""

    @abstractmethod
    def up(self, features: Tensor, kernel: Tensor) -> Tensor:
        """The transpose of `down`: from the coarser sites back to these."""


class Mask(NamedTuple):
    """Dropout of the values whose 16 bits from `generator` are below `dropped`."""

    generator: np.random.SFC64
    dropped: int


class NormStep(NamedTuple):
    """Batch norm, then a leaky ReLU of `slope`, with dropout before or after them.

    `state` is the running mean and variance, the weight and the bias, or empty for dropout alone.
    """

    state: tuple[Tensor, ...] = ()
    learning: bool = False
    momentum: float = 0.0
    eps: float = 0.0
    slope: float = 1.0
    mask: Mask | None = None
    drops_first: bool = False


class KernelStep(NamedTuple):
    """A convolution. `kind` is the method of `Sites` that applies it."""

    kind: str
    kernel: Tensor


Step = NormStep | KernelStep


class FusingSites(Sites):
    """The sites of an engine that can apply several layers together. See `fusion.py`."""

    width_step: int

    @abstractmethod
    def run(self, steps: Sequence[Step], features: Tensor, plus: Tensor | None = None) -> Tensor:
        """Apply the steps in turn. All their widths must be multiples of `width_step`.

        `plus` is added last, and needs steps that end with `convolve`.
        """

    @abstractmethod
    def pool(self, features: Tensor, gates: Tensor | None, images: int, *, relu: bool) -> Tensor:
        """Return `[images, 2 + heads, channels]`, which is 0 for an empty image.

        First come the mean and the maximum, after a ReLU if `relu`. Then, for each column of
        `gates`, the mean of the features weighted by its softmax within the image.
        """


class KeyedSites(Sites, Generic[Map]):
    """Sites held as sorted keys. An engine supplies its form of kernel map, and how to apply it."""

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys

    @abstractmethod
    def _map_neighbours(self) -> Map: ...

    @abstractmethod
    def _map_parents(self, parent: Tensor, corner: Tensor, parents: int) -> tuple[Map, Map]:
        """Return the kernel maps to the coarser level and back."""

    @staticmethod
    @abstractmethod
    def _apply(features: Tensor, kernel: Tensor, kernel_map: Map) -> Tensor: ...

    @cached_property
    def event(self) -> Tensor:
        return site_keys.events_of(self.keys)

    @property
    def coarser(self) -> Self:
        return self._stride[0]

    def convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, kernel, self._neighbours)

    def down(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, kernel, self._stride[1])

    def up(self, features: Tensor, kernel: Tensor) -> Tensor:
        return self._apply(features, kernel, self._stride[2])

    @cached_property
    def _neighbours(self) -> Map:
        return self._map_neighbours()

    @cached_property
    def _stride(self) -> tuple[Self, Map, Map]:
        coarse, parent, corner = site_keys.halve(self.keys)
        return type(self)(coarse), *self._map_parents(parent, corner, len(coarse))


class CompiledConvolution(torch.autograd.Function):
    """Autograd for compiled kernels. `engine` is a map, a convolution and a weight gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, engine: tuple[Any, Any, Any]) -> Tensor:
        ctx.save_for_backward(features, kernel)
        ctx.kernel_map, ctx.convolve, ctx.weight_gradient = engine
        return ctx.convolve(features, kernel, ctx.kernel_map)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        features, kernel = ctx.saved_tensors
        of_features = of_kernel = None
        gradient = gradient.contiguous()
        if ctx.needs_input_grad[0]:
            of_features = ctx.convolve(gradient, kernel.mT, ctx.kernel_map.transposed())
        if ctx.needs_input_grad[1]:
            of_kernel = ctx.weight_gradient(features, gradient, ctx.kernel_map)
        return of_features, of_kernel, None
