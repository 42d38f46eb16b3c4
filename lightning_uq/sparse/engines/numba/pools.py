"""Mean, max and attention pooling in one pass over each image, and their gradient.

Matrices are given by address, and `width` is a multiple of `LANES`. Image i has the rows from
`starts[i]` to `starts[i + 1]`. The mean and the maximum raise each value to `floor` first.
"""

import numpy as np
from numba import prange

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.engines.numba.vectors import (
    FLOAT_BYTES,
    LANES,
    floats,
    full,
    load,
    multiply_add,
    store,
    sum_of_lanes,
    where_above,
)

# An image's rows in `pooled`: how many sites share the maximum, then the results.
TIES, MEAN, MAX, FIRST_HEAD = range(4)


@njit(parallel=True)
def pool(
    features: int,
    gates: int,
    weights: int,
    pooled: int,
    starts: np.ndarray,
    width: int,
    heads: int,
    floor: float,
) -> None:
    """Fill `pooled`, which holds zeros, and `weights`, the softmax of `gates` within an image."""
    for image in prange(len(starts) - 1):
        top, bottom = starts[image], starts[image + 1]
        own = pooled + np.int64(image) * (FIRST_HEAD + heads) * width * FLOAT_BYTES
        if top < bottom:
            _softmax(gates, weights, top, bottom, heads)
            _pool_rows(features, weights, own, top, bottom, width, heads, floor)


@njit(error_model="numpy")
def _softmax(gates: int, weights: int, top: int, bottom: int, heads: int) -> None:
    given, out = floats(gates), floats(weights)
    for head in range(heads):
        highest, total = given[top * heads + head], 0.0
        for row in range(top, bottom):
            highest = max(highest, given[row * heads + head])
        for row in range(top, bottom):
            out[row * heads + head] = np.exp(given[row * heads + head] - highest)
            total += out[row * heads + head]
        factor = np.float32(1 / total)
        for row in range(top, bottom):
            out[row * heads + head] *= factor


@njit()
def _pool_rows(
    features: int,
    weights: int,
    own: int,
    top: int,
    bottom: int,
    width: int,
    heads: int,
    floor: float,
) -> None:
    for column in range(0, width, LANES):
        total, ties, highest = full(0), full(0), full(floor)
        for row in range(top, bottom):
            values = load(features, row * width + column)
            raised = where_above(full(floor), values, full(floor), values)
            total = total + raised
            tied = where_above(highest, raised, ties, ties + full(1))
            ties = where_above(raised, highest, full(1), tied)
            highest = where_above(raised, highest, raised, highest)
            for head in range(heads):
                place, weight = (
                    (FIRST_HEAD + head) * width + column,
                    floats(weights)[row * heads + head],
                )
                store(own, place, multiply_add(full(weight), values, load(own, place)))
        store(own, TIES * width + column, ties)
        store(own, MEAN * width + column, total / full(bottom - top))
        store(own, MAX * width + column, highest)


@njit(parallel=True)
def pool_gradient(
    features: int,
    weights: int,
    pooled: int,
    gradient: int,
    of_features: int,
    of_gates: int,
    starts: np.ndarray,
    width: int,
    heads: int,
    floor: float,
) -> None:
    """Fill `of_features` and `of_gates`. `gradient` is laid out as `pooled`, and is overwritten."""
    for image in prange(len(starts) - 1):
        top, bottom = starts[image], starts[image + 1]
        skip = np.int64(image) * (FIRST_HEAD + heads) * width * FLOAT_BYTES
        if top < bottom:
            matrices = features, weights, pooled + skip, gradient + skip, of_features, of_gates
            _spread(matrices, top, bottom, width, heads, floor)


@njit()
def _spread(
    matrices: tuple[int, ...], top: int, bottom: int, width: int, heads: int, floor: float
) -> None:
    features, weights, pooled, gradient, of_features, of_gates = matrices
    for column in range(0, width, LANES):
        mean, highest = MEAN * width + column, MAX * width + column
        store(gradient, mean, load(gradient, mean) / full(bottom - top))
        # As in torch, sites that tie for the maximum share its gradient.
        store(gradient, highest, load(gradient, highest) / load(pooled, TIES * width + column))
    for row in range(top, bottom):
        for column in range(0, width, LANES):
            values, highest = load(features, row * width + column), MAX * width + column
            of_max = where_above(load(pooled, highest), values, full(0), load(gradient, highest))
            total = load(gradient, MEAN * width + column) + of_max
            total = where_above(values, full(floor), total, full(0))
            for head in range(heads):
                arriving = load(gradient, (FIRST_HEAD + head) * width + column)
                total = multiply_add(full(floats(weights)[row * heads + head]), arriving, total)
            store(of_features, row * width + column, total)
        for head in range(heads):
            total = full(0)
            for column in range(0, width, LANES):
                place = (FIRST_HEAD + head) * width + column
                deviation = load(features, row * width + column) - load(pooled, place)
                total = multiply_add(deviation, load(gradient, place), total)
            weight = floats(weights)[row * heads + head]
            floats(of_gates)[row * heads + head] = weight * sum_of_lanes(total)
