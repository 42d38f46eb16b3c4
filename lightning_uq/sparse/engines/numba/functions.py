"""The compiled kernels as functions of tensors, with their gradients.

The kernels take addresses and check nothing. So every tensor here is float32, contiguous and on
the CPU, its width is a multiple of `LANES`, and a variable holds it until the kernel returns.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_uq.sparse.engines.numba import kernels, norms, pools
from lightning_uq.sparse.engines.numba.maps import KernelMap
from lightning_uq.sparse.sites import DRAWS, NormStep

# The floats of input and output in a tile, which should fit in the second-level cache.
_CONVOLUTION_TILE, _GRADIENT_TILE = 200_000, 100_000
# Each share of the rows has a weight gradient of its own, which must then be added up.
_ROWS_PER_SHARE, _MOST_SHARES = 4096, 16
_NO_NORM = norms.Norm()


def _address(values: Tensor | None) -> int:
    return 0 if values is None else values.data_ptr()


class ConvolutionPass:
    """One convolution of a batch. `maps` is a kernel map and its transpose."""

    def __init__(self, kernel: Tensor, maps: tuple[KernelMap, KernelMap], threads: int) -> None:
        self.weights, (self._there, self._back), self._threads = (kernel,), maps, threads
        self._offsets, self._ins, self._outs = kernel.shape

    def forward(self, features: Tensor, plus: Tensor | None, then: "NormPass | None") -> Tensor:
        """Add `plus`, and apply `then`, which must not be learning, while a tile is in cache."""
        if then:
            norms.fill_table(len(self._there.work), self._outs, then.norm)
        kernel, norm = self.weights[0], then.norm if then else _NO_NORM
        return self._convolve(features, kernel, plus, self._ins, self._outs, self._there, norm)

    def input_gradient(self, gradient: Tensor, kernel: Tensor) -> Tensor:
        transposed = torch.empty_like(kernel)
        addresses = kernel.data_ptr(), transposed.data_ptr()
        kernels.transpose(*addresses, self._offsets, self._ins, self._outs)
        return self._convolve(gradient, transposed, None, self._outs, self._ins, self._back)

    def weight_gradient(self, features: Tensor, gradient: Tensor) -> Tensor:
        pairs, offsets, ins, outs = self._there, self._offsets, self._ins, self._outs
        rows = len(pairs.work)
        # The shares and tiles decide the order of the sums, so they must not depend on the threads.
        shares = min(2 * (rows // (2 * _ROWS_PER_SHARE)), _MOST_SHARES) or 1
        tiles = (pairs.input_rows * ins + rows * outs) // (shares * _GRADIENT_TILE) + 1
        groups = min(self._threads // math.gcd(shares, self._threads), offsets)
        result = features.new_empty(offsets, ins, outs)
        aside = features.new_empty(shares - 1, offsets, ins, outs) if shares > 1 else None
        addresses = map(_address, (features, gradient, result, aside))
        kernels.weight_gradient(*addresses, ins, outs, pairs, shares, tiles, groups)
        return result

    def _convolve(
        self,
        features: Tensor,
        kernel: Tensor,
        plus: Tensor | None,
        ins: int,
        outs: int,
        pairs: KernelMap,
        norm: norms.Norm = _NO_NORM,
    ) -> Tensor:
        rows, threads = len(pairs.work), self._threads
        result = features.new_empty(rows, outs)
        size = pairs.input_rows * ins + rows * outs
        tiles = threads * (size // (threads * _CONVOLUTION_TILE) + 1)
        addresses = features.data_ptr(), kernel.data_ptr(), _address(plus), result.data_ptr()
        kernels.convolve(*addresses, ins, outs, pairs, norm, tiles)
        return result


class NormPass:
    """One `NormStep` of a batch. It holds the statistics and the mask for the backward pass."""

    def __init__(self, step: NormStep, rows: int, width: int, like: Tensor) -> None:
        self.weights, self._state, self._shape = step.state[2:], step.state, (rows, width)
        self._table = like.new_empty(norms.table_size(rows, width))
        dropout = 0, 0, 0.0, 1.0
        if mask := step.mask:
            self._draws = np.empty(rows * width // 4, np.uint64)
            draws = norms.draw(mask.generator.state["state"]["state"], self._draws)
            before, after = (draws, 0) if step.drops_first else (0, draws)
            dropout = before, after, float(mask.dropped), DRAWS / (DRAWS - mask.dropped)
        table, *state = map(Tensor.data_ptr, (self._table, *step.state))
        self.norm = norms.Norm(
            table, step.slope, *dropout, step.learning, step.momentum, step.eps, *state
        )

    def forward(self, features: Tensor) -> Tensor:
        result = torch.empty_like(features)
        norms.normalise(features.data_ptr(), result.data_ptr(), *self._shape, self.norm)
        return result

    def gradients(
        self, features: Tensor, gradient: Tensor, plus: Tensor | None, result: Tensor | None
    ) -> list[Tensor]:
        """Return the weight's and the bias's. The features', with `plus`, goes in any `result`."""
        found = [features.new_empty(self._shape[1]), features.new_empty(self._shape[1])]
        addresses = map(_address, (features, gradient, plus, result, *found))
        norms.gradients(*addresses, *self._shape, self.norm)
        return found


Pass = ConvolutionPass | NormPass


def run(passes: Sequence[Pass], features: Tensor, plus: Tensor | None) -> Tensor:
    """Apply the passes in turn. With `plus`, the last must be a 3³ convolution, which adds it."""
    weights = [weight for each in passes for weight in each.weights]
    if torch.is_grad_enabled():
        return _Passes.apply(passes, features, plus, *weights)
    waiting = list(reversed(passes))
    while waiting:
        each = waiting.pop()
        if isinstance(each, NormPass):
            features = each.forward(features)
        elif waiting and isinstance(then := waiting[-1], NormPass) and not then.norm.learning:
            features = each.forward(features, None, then)
            waiting.pop()
        else:
            features = each.forward(features, None if waiting else plus, None)
    return features


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, passes: Sequence[Pass], features: Tensor, plus: Tensor | None, *weights: Tensor
    ) -> Tensor:
        ctx.passes, inputs = passes, []
        # A batch norm that comes first adds the gradient of a plain shortcut as it goes.
        begins_with_norm = isinstance(passes[0], NormPass) and bool(passes[0].weights)
        ctx.adds_input = plus is features and begins_with_norm
        for each in passes:
            # Dropout alone is its own gradient, so it needs no input again.
            inputs.append(features if each.weights else None)
            if isinstance(each, NormPass):
                features = each.forward(features)
            else:
                features = each.forward(features, plus if each is passes[-1] else None, None)
        ctx.save_for_backward(*inputs, *weights)
        return features

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, arriving: Tensor) -> tuple[Tensor | None, ...]:
        saved: list[Any] = [
            each if each is None else each.contiguous() for each in ctx.saved_tensors
        ]
        _, of_input, of_plus, *needs = ctx.needs_input_grad
        gradient = arriving = arriving.contiguous()
        of_weights: list[Tensor | None] = [None] * len(needs)
        first = len(needs)
        for number in reversed(range(len(ctx.passes))):
            each, features = ctx.passes[number], saved[number]
            first -= len(each.weights)
            goes_on = of_input or any(needs[:first])
            if isinstance(each, ConvolutionPass):
                if needs[first]:
                    of_weights[first] = each.weight_gradient(features, gradient)
                if goes_on:
                    gradient = each.input_gradient(gradient, saved[len(ctx.passes) + first])
            elif each.weights:
                result = torch.empty_like(gradient) if gradient is arriving else gradient
                plus = arriving if ctx.adds_input and number == 0 else None
                of_weights[first : first + 2] = each.gradients(
                    features, gradient, plus, result if goes_on else None
                )
                gradient = result
            else:
                gradient = each.forward(gradient)
            if not goes_on:
                break
        of_plus = of_plus and not ctx.adds_input
        return None, gradient if of_input else None, arriving if of_plus else None, *of_weights


class Pool(torch.autograd.Function):
    """Returns `[images, rows, width]`, with the rows that `pools` names."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, gates: Tensor, starts: np.ndarray, floor: float
    ) -> Tensor:
        width, heads = features.shape[1], gates.shape[1]
        pooled = features.new_zeros(len(starts) - 1, pools.FIRST_HEAD + heads, width)
        weights = torch.empty_like(gates)
        ctx.settings = starts, width, heads, floor
        pools.pool(*map(_address, (features, gates, weights, pooled)), *ctx.settings)
        ctx.save_for_backward(features, weights, pooled)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        saved = [each.contiguous() for each in ctx.saved_tensors]
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        of_features, of_gates = torch.empty_like(saved[0]), torch.empty_like(saved[1])
        pools.pool_gradient(
            *map(_address, (*saved, gradient, of_features, of_gates)), *ctx.settings
        )
        return of_features, of_gates, None, None
