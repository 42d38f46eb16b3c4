"""Layers on sparse features. Weights have MinkowskiEngine's names, layout and initialisation."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from lightning_uq.runtime.precision import at_least_float32
from lightning_uq.sparse.sites import DRAWS, Mask, Sites


class _Kernel(nn.Module):
    def __init__(self, offsets: int, inputs: int, outputs: int, fan: int) -> None:
        super().__init__()
        self.widths = inputs, outputs
        bound = 1 / math.sqrt(fan * offsets)
        self.kernel = nn.Parameter(torch.empty(offsets, inputs, outputs).uniform_(-bound, bound))


class Convolution(_Kernel):
    """A 3³ submanifold convolution: its output has the same sites as its input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(27, inputs, outputs, fan=inputs)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        return sites.convolve(features, self.kernel)


class DownConvolution(_Kernel):
    """A 2³ convolution of stride 2, from `sites` to `sites.coarser`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(8, inputs, outputs, fan=inputs)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        return sites.down(features, self.kernel)


class UpConvolution(_Kernel):
    """A transposed 2³ convolution of stride 2, from `sites.coarser` to `sites`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(8, inputs, outputs, fan=outputs)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        return sites.up(features, self.kernel)


def kernels_of(network: nn.Module) -> list[nn.Parameter]:
    """Return the convolutions' weights, or the means of a variational network's weights."""
    names = ("kernel", "parametrizations.kernel.original")
    layers = [each for each in network.modules() if isinstance(each, _Kernel)]
    return [weight for each in layers for name, weight in each.named_parameters() if name in names]


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features)


class NormActivation(nn.Module):
    """Batch norm, then an activation."""

    def __init__(self, width: int, activation: nn.Module, *, eps: float, momentum: float) -> None:
        super().__init__()
        self.bn = nn.BatchNorm1d(width, eps=eps, momentum=momentum)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        bn: nn.BatchNorm1d | nn.SyncBatchNorm = self.bn
        if isinstance(bn, nn.SyncBatchNorm):
            # Only its own `forward` gathers the other ranks' statistics.
            return self.activation(bn(features))
        learning = is_learning(bn, len(features))
        state = bn.running_mean, bn.running_var, bn.weight, bn.bias
        normed = nn.functional.batch_norm(features, *state, learning, bn.momentum or 0, bn.eps)
        return self.activation(normed)


def is_learning(bn: nn.Module, rows: int) -> bool:
    """Return whether a batch of so many rows is normalised by its own statistics."""
    # One site has no statistics of its own. MC dropout sets the mode of `bn` alone.
    return bn.training and rows > 1


class Dropout(nn.Dropout):
    """Dropout with a quick mask on the CPU, where torch's own takes longer than the convolutions.

    The mask follows torch's seed, and the rate is rounded down to a multiple of 2⁻¹⁶.
    """

    def draw(self) -> Mask | None:
        """Return the next mask for the CPU, or None if nothing is to be dropped."""
        if not (self.training and self.p):
            return None
        return Mask(np.random.SFC64(int(torch.randint(2**62, ()))), int(self.p * DRAWS))

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and (mask := self.draw())):
            return super().forward(input)
        draws = mask.generator.random_raw(-(-input.numel() // 4)).view(np.uint16)[: input.numel()]
        kept = torch.from_numpy((draws >= mask.dropped).view(np.uint8)).view(input.shape)
        return (input * kept).mul_(DRAWS / (DRAWS - mask.dropped))


def global_pool(features: Tensor, sites: Sites, images: int, how: str) -> Tensor:
    """Return `[images, channels]`: the `mean`, `sum` or `max` of each image, or 0 if it is empty.

    MinkowskiEngine's own pooling mixes up images on the CPU, so no engine's is used.
    """
    return scatter(at_least_float32(features), sites.event, dim_size=images, reduce=how)
