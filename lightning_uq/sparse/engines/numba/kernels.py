"""The convolution and its weight gradient on the CPU.

Every sum is made by one thread in a fixed order, so results repeat bit for bit at any thread
count. Arrays of floats are flat, and `outs`, the output width, is a multiple of `LANES`.
"""

import numpy as np
from numba import prange

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.engines.numba.vectors import (
    CHANNELS,
    LANES,
    PAIRS,
    WIDE,
    add_block,
    do_not_unroll,
    multiply_add,
    row_starts,
    zero_block,
)

_LARGEST_TILE = 1024
_PAIRS_IN_CACHE = 96
_SHARES = 16
_SMALLEST_SHARE = 1024


@njit(parallel=True)
def convolve(
    features: np.ndarray,
    kernel: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    starts: np.ndarray,
    ins: int,
    outs: int,
    result: np.ndarray,
    threads: int,
) -> None:
    """Fill `result`. A thread owns whole tiles of rows, which stay in cache over all offsets."""
    rows = len(result) // outs
    tiles = threads * (rows // (threads * _LARGEST_TILE) + 1)
    for tile in prange(tiles):
        top, bottom = rows * np.int64(tile) // tiles, rows * (np.int64(tile) + 1) // tiles
        result[top * outs : bottom * outs] = 0
        for offset in range(len(starts) - 1):
            targets = outputs[starts[offset] : starts[offset + 1]]
            first = starts[offset] + np.searchsorted(targets, top)
            stop = starts[offset] + np.searchsorted(targets, bottom)
            weights = kernel[offset * ins * outs :]
            _add_products(features, weights, inputs, outputs, first, stop, ins, outs, result)


@njit()
def _add_products(
    features: np.ndarray,
    weights: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    first: int,
    stop: int,
    ins: int,
    outs: int,
    result: np.ndarray,
) -> None:
    wide = outs - outs % WIDE
    for pair in range(first, stop, PAIRS):
        count = min(PAIRS, stop - pair)
        sources = row_starts(PAIRS, inputs, pair, count, ins)
        for column in range(0, wide, WIDE):
            block = zero_block(sources, WIDE)
            for c in range(ins):
                block = multiply_add(block, features, sources, c, weights, c * outs + column)
            add_block(result, row_starts(PAIRS, outputs, pair, count, outs), column, block, count)
        if wide < outs:
            rest = zero_block(sources, LANES)
            for c in range(ins):
                rest = multiply_add(rest, features, sources, c, weights, c * outs + wide)
            add_block(result, row_starts(PAIRS, outputs, pair, count, outs), wide, rest, count)


@njit(parallel=True)
def weight_gradient(
    features: np.ndarray,
    gradient: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    starts: np.ndarray,
    ins: int,
    outs: int,
) -> np.ndarray:
    """`[offsets, ins × outs]`. The pairs are cut into equal shares, whatever the thread count."""
    offsets, pairs = len(starts) - 1, starts[-1]
    shares = min(_SHARES, 2 * (pairs // (2 * _SMALLEST_SHARE) + 1))
    result = np.empty((offsets, ins * outs), np.float32)
    # An offset is summed in place by the share in which it starts. The one offset that reaches
    # into a share from an earlier one is summed aside, and added afterwards.
    aside = np.empty((shares, ins * outs), np.float32)
    reaching = np.full(shares, -1)
    for share in prange(shares):
        low, high = pairs * np.int64(share) // shares, pairs * (np.int64(share) + 1) // shares
        for offset in range(offsets):
            first, stop = max(starts[offset], low), min(starts[offset + 1], high)
            if first < stop:
                if first > starts[offset]:
                    reaching[share] = offset
                total = aside[share] if first > starts[offset] else result[offset]
                _sum_outer_products(features, gradient, inputs, outputs, first, stop, ins, total)
    for offset in range(offsets):
        if starts[offset] == starts[offset + 1]:
            _fill(result[offset], 0)
    for share in range(shares):
        if reaching[share] >= 0:
            _add(result[reaching[share]], aside[share])
    return result


@njit()
def _sum_outer_products(
    features: np.ndarray,
    gradient: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    first: int,
    stop: int,
    ins: int,
    total: np.ndarray,
) -> None:
    total[:] = 0
    outs, channels = len(total) // ins, np.arange(ins)
    wide = outs - outs % WIDE
    for begin in range(first, stop, _PAIRS_IN_CACHE):
        sources = inputs[begin : min(begin + _PAIRS_IN_CACHE, stop)]
        targets = outputs[begin:stop]
        for c in range(0, ins, CHANNELS):
            count = min(CHANNELS, ins - c)
            within_row = row_starts(CHANNELS, channels, c, count, 1)
            for column in range(0, wide, WIDE):
                block = zero_block(within_row, WIDE)
                for pair in range(len(sources)):
                    do_not_unroll()
                    source, target = sources[pair] * ins, targets[pair] * outs + column
                    block = multiply_add(block, features, within_row, source, gradient, target)
                add_block(
                    total, row_starts(CHANNELS, channels, c, count, outs), column, block, count
                )
            if wide < outs:
                rest = zero_block(within_row, LANES)
                for pair in range(len(sources)):
                    do_not_unroll()
                    source, target = sources[pair] * ins, targets[pair] * outs + wide
                    rest = multiply_add(rest, features, within_row, source, gradient, target)
                add_block(total, row_starts(CHANNELS, channels, c, count, outs), wide, rest, count)


# Inside a parallel function, numba would start all threads for each of these small operations.
@njit()
def _fill(values: np.ndarray, value: float) -> None:
    values[:] = value


@njit()
def _add(total: np.ndarray, part: np.ndarray) -> None:
    total += part
