"""Dropout, batch norm and a leaky ReLU in one pass over the features, and their gradient.

Matrices are given by address, and `width` is a multiple of `LANES`. Sums are made over chunks of
rows and then added in order, so results repeat bit for bit at any thread count.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.engines.numba.vectors import (
    LANES,
    floats,
    full,
    load,
    load_uint16,
    multiply_add,
    store,
    where_above,
)

# The rows of a norm's table. From `_SUMS` on, each chunk of the features has two.
_MEAN, _SCALE, _BIAS, _INVERSE_STD, _MEAN_GRADIENT, _GRADIENT_SLOPE, _SUMS = range(7)
_CHUNK = 128


class Norm(NamedTuple):
    """What is done to each row. Whole numbers are addresses, and 0 leaves that part out.

    Attributes:
        table: Room for `table_size` floats, which the backward pass needs again.
        slope: The activation's slope below zero.
        before: A uint16 draw for each value, for dropout before the norm.
        after: The same, for dropout after the activation.
        dropped: A value is dropped if its draw is below this.
        gain: The factor of the values that are kept.
        learning: Whether to use the batch's own statistics, and update the running ones.
        momentum: This and the rest are those of torch's batch norm.
    """

    table: int = 0
    slope: float = 1.0
    before: int = 0
    after: int = 0
    dropped: float = 0.0
    gain: float = 1.0
    learning: bool = False
    momentum: float = 0.0
    eps: float = 0.0
    running_mean: int = 0
    running_var: int = 0
    weight: int = 0
    bias: int = 0


def table_size(rows: int, width: int) -> int:
    return (_SUMS + 2 * -(-rows // _CHUNK)) * width


@njit()
def draw(state: np.ndarray, draws: np.ndarray) -> Any:
    """Fill `draws` as NumPy's slower `SFC64.random_raw` does, and return their address."""
    a, b, c, counter = state[0], state[1], state[2], state[3]
    for index in range(len(draws)):
        draws[index] = drawn = a + b + counter
        rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
        a, b, c = b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + drawn
        counter += np.uint64(1)
    return np.int64(draws.ctypes.data)


@njit(forceinline=True)
def _dropout(values: Any, draws: int, index: int, norm: Norm) -> Any:
    if draws == 0:
        return values
    draw = load_uint16(draws, index)
    return values * where_above(full(norm.dropped), draw, full(0), full(norm.gain))


@njit(forceinline=True)
def _normed(features: int, index: int, column: int, width: int, norm: Norm) -> Any:
    """Return a vector of features less their mean, and after the norm."""
    values = _dropout(load(features, index), norm.before, index, norm)
    centred = values - load(norm.table, _MEAN * width + column)
    scale = load(norm.table, _SCALE * width + column)
    return centred, multiply_add(centred, scale, load(norm.table, _BIAS * width + column))


@njit(parallel=True)
def normalise(features: int, result: int, rows: int, width: int, norm: Norm) -> None:
    chunks = -(-rows // _CHUNK)
    if norm.learning:
        for chunk in prange(chunks):
            _measure(features, np.int64(chunk), rows, width, norm)
    fill_table(rows, width, norm)
    for chunk in prange(chunks):
        top = np.int64(chunk) * _CHUNK
        normalise_rows(features, result, top, min(top + _CHUNK, rows), width, norm)


@njit()
def _measure(features: int, chunk: int, rows: int, width: int, norm: Norm) -> None:
    """Write a chunk's mean and its sum of squared deviations to the table."""
    top, bottom = chunk * _CHUNK, min((chunk + 1) * _CHUNK, rows)
    sums = (_SUMS + 2 * chunk) * width
    for column in range(0, width, LANES):
        # Measured from the first row, so that a large mean does not swamp the variance.
        index = top * width + column
        origin = _dropout(load(features, index), norm.before, index, norm)
        total = squares = full(0)
        for row in range(top, bottom):
            index = row * width + column
            values = _dropout(load(features, index), norm.before, index, norm) - origin
            total, squares = total + values, multiply_add(values, values, squares)
        mean = total * full(1 / (bottom - top))
        store(norm.table, sums + column, origin + mean)
        store(norm.table, sums + width + column, squares - total * mean)


@njit(error_model="numpy")
def fill_table(rows: int, width: int, norm: Norm) -> None:
    table, means, variances = (
        floats(norm.table),
        floats(norm.running_mean),
        floats(norm.running_var),
    )
    for c in range(width):
        if not norm.weight:
            table[_MEAN * width + c], table[_SCALE * width + c], table[_BIAS * width + c] = 0, 1, 0
            continue
        mean, variance = np.float64(means[c]), np.float64(variances[c])
        if norm.learning:
            origin, total, squares = np.float64(table[_SUMS * width + c]), 0.0, 0.0
            for chunk in range(-(-rows // _CHUNK)):
                count, sums = min(_CHUNK, rows - chunk * _CHUNK), (_SUMS + 2 * chunk) * width
                shift = table[sums + c] - origin
                total += count * shift
                squares += count * shift * shift + table[sums + width + c]
            squares -= total * total / rows
            means[c] = mean + norm.momentum * (origin + total / rows - mean)
            variances[c] = variance + norm.momentum * (squares / (rows - 1) - variance)
            mean, variance = origin + total / rows, np.float64(squares / rows)
        inverse_std = 1 / np.sqrt(variance + norm.eps)
        table[_MEAN * width + c], table[_INVERSE_STD * width + c] = mean, inverse_std
        table[_SCALE * width + c] = floats(norm.weight)[c] * inverse_std
        table[_BIAS * width + c] = floats(norm.bias)[c]


@njit()
def normalise_rows(
    features: int, result: int, top: int, bottom: int, width: int, norm: Norm
) -> None:
    column = 0
    for index in range(top * width, bottom * width, LANES):
        _, normed = _normed(features, index, column, width, norm)
        active = where_above(normed, full(0), normed, normed * full(norm.slope))
        store(result, index, _dropout(active, norm.after, index, norm))
        column = column + LANES if column + LANES < width else 0


@njit(parallel=True)
def gradients(
    features: int,
    gradient: int,
    plus: int,
    of_features: int,
    of_weight: int,
    of_bias: int,
    rows: int,
    width: int,
    norm: Norm,
) -> None:
    """Fill the three gradients, adding `plus` to that of the features, which may be `gradient`."""
    chunks = -(-rows // _CHUNK)
    for chunk in prange(chunks):
        _measure_gradient(features, gradient, np.int64(chunk), rows, width, norm)
    _add_up_gradients(of_weight, of_bias, rows, width, norm)
    if of_features:
        for chunk in prange(chunks):
            matrices = features, gradient, plus, of_features
            _input_gradient(matrices, np.int64(chunk), rows, width, norm)


@njit(forceinline=True)
def _before_activation(
    features: int, gradient: int, index: int, column: int, width: int, norm: Norm
) -> Any:
    """Return a vector of features less their mean, and the gradient of the norm's output."""
    centred, normed = _normed(features, index, column, width, norm)
    arriving = _dropout(load(gradient, index), norm.after, index, norm)
    return centred, where_above(normed, full(0), arriving, arriving * full(norm.slope))


@njit()
def _measure_gradient(
    features: int, gradient: int, chunk: int, rows: int, width: int, norm: Norm
) -> None:
    sums = (_SUMS + 2 * chunk) * width
    for column in range(0, width, LANES):
        total = product = full(0)
        for row in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, rows)):
            index = row * width + column
            centred, slope = _before_activation(features, gradient, index, column, width, norm)
            total, product = total + slope, multiply_add(slope, centred, product)
        store(norm.table, sums + column, total)
        store(norm.table, sums + width + column, product)


@njit(error_model="numpy")
def _add_up_gradients(of_weight: int, of_bias: int, rows: int, width: int, norm: Norm) -> None:
    table = floats(norm.table)
    for c in range(width):
        total, product, inverse_std = 0.0, 0.0, table[_INVERSE_STD * width + c]
        for chunk in range(-(-rows // _CHUNK)):
            total += table[(_SUMS + 2 * chunk) * width + c]
            product += table[(_SUMS + 2 * chunk + 1) * width + c]
        floats(of_bias)[c], floats(of_weight)[c] = total, product * inverse_std
        slope = product * inverse_std * inverse_std / rows
        table[_MEAN_GRADIENT * width + c] = total / rows if norm.learning else 0.0
        table[_GRADIENT_SLOPE * width + c] = slope if norm.learning else 0.0


@njit()
def _input_gradient(
    matrices: tuple[int, ...], chunk: int, rows: int, width: int, norm: Norm
) -> None:
    (features, gradient, plus, result), column = matrices, 0
    for index in range(chunk * _CHUNK * width, min((chunk + 1) * _CHUNK, rows) * width, LANES):
        centred, slope = _before_activation(features, gradient, index, column, width, norm)
        through_statistics = multiply_add(
            centred,
            load(norm.table, _GRADIENT_SLOPE * width + column),
            load(norm.table, _MEAN_GRADIENT * width + column),
        )
        values = (slope - through_statistics) * load(norm.table, _SCALE * width + column)
        values = _dropout(values, norm.before, index, norm)
        store(result, index, values + load(plus, index) if plus else values)
        column = column + LANES if column + LANES < width else 0
