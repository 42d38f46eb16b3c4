"""The convolution and its weight gradient on the CPU.

Every sum is made by one thread in a fixed order, so results repeat bit for bit at any thread
count. Matrices are given by address, and their widths `ins` and `outs` are multiples of `LANES`.

Numba's cache notices only changes to this file, so touch it after changing one that it imports.
"""

import numpy as np
from numba import prange

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.engines.numba.maps import KernelMap
from lightning_uq.sparse.engines.numba.norms import Norm, normalise_rows
from lightning_uq.sparse.engines.numba.products import (
    BLOCKS,
    MOST_PAIRS,
    add_outer_products,
    add_products,
)
from lightning_uq.sparse.engines.numba.vectors import (
    FLOAT_BYTES,
    LANES,
    full,
    load,
    store,
    transpose_square,
)

_WIDEST_PRODUCT, _WIDEST_OUTER_PRODUCT = map(len, BLOCKS)
_VECTOR_BYTES = LANES * FLOAT_BYTES
_ROW_BYTES = 4


@njit(parallel=True)
def convolve(
    features: int,
    kernel: int,
    plus: int,
    result: int,
    ins: int,
    outs: int,
    pairs: KernelMap,
    norm: Norm,
    tiles: int,
) -> None:
    """Fill `result`. A thread owns whole tiles of rows, which stay in cache over all offsets.

    A 3³ convolution adds `plus`, unless that is 0. If `norm` has a table, it is applied to each
    finished tile.
    """
    rows, lists, work, _, centre = pairs
    for tile in prange(tiles):
        top, bottom = _cut(work, np.int64(tile), tiles), _cut(work, np.int64(tile) + 1, tiles)
        if centre < 0:
            _clear(result, top * outs, bottom * outs)
        for turn in range(len(lists)):
            # The centre goes first. It sets every row, and reads the tile into cache in order.
            offset = (turn + max(centre, 0)) % len(lists)
            initial = plus if offset == centre else result
            weights = kernel + offset * ins * outs * FLOAT_BYTES
            inputs, outputs, count = _pairs_within(rows, lists, offset, top, bottom)
            matrices = features, weights, initial, result
            _add_products(inputs, outputs, count, ins, outs, matrices)
        if norm.table:
            normalise_rows(result, result, top, bottom, outs, norm)


@njit()
def _add_products(
    inputs: int, outputs: int, count: int, ins: int, outs: int, matrices: tuple[int, ...]
) -> None:
    features, weights, initial, result = matrices
    vectors = outs // LANES
    panels = -(-vectors // _WIDEST_PRODUCT)
    for panel in range(panels):
        left, right = vectors * panel // panels, vectors * (panel + 1) // panels
        skip = left * _VECTOR_BYTES
        start = initial + skip if initial else 0
        add_products(
            right - left,
            (inputs, outputs, count, ins, outs, features, weights + skip, start, result + skip),
        )


@njit(parallel=True)
def weight_gradient(
    features: int,
    gradient: int,
    result: int,
    aside: int,
    ins: int,
    outs: int,
    pairs: KernelMap,
    shares: int,
    tiles: int,
    groups: int,
) -> None:
    """Fill `result`. Each share of the rows but the first is summed in a kernel of `aside`.

    A share is `tiles` tiles. Its offsets are dealt to `groups` threads, which changes no sum.
    """
    rows, lists, work, _, centre = pairs
    size, offsets = ins * outs, len(lists)
    for job in prange(shares * groups):
        share, group = np.int64(job) // groups, np.int64(job) % groups
        sums = aside + (share - 1) * offsets * size * FLOAT_BYTES if share else result
        for tile in range(share * tiles, (share + 1) * tiles):
            top, bottom = _cut(work, tile, shares * tiles), _cut(work, tile + 1, shares * tiles)
            for turn in range(offsets):
                offset = (turn + max(centre, 0)) % offsets
                if _group_of(lists, turn, max(centre, 0), groups) == group:
                    total = sums + offset * size * FLOAT_BYTES
                    if tile == share * tiles:
                        _clear(total, np.int64(0), size)
                    inputs, outputs, count = _pairs_within(rows, lists, offset, top, bottom)
                    matrices = features, gradient, total
                    _add_outer_products(inputs, outputs, count, ins, outs, matrices)
    if shares > 1:
        for vector in prange(offsets * size // LANES):
            index = np.int64(vector) * LANES
            whole = load(result, index)
            for part in range(shares - 1):
                whole = whole + load(aside, part * offsets * size + index)
            store(result, index, whole)


@njit()
def _add_outer_products(
    inputs: int, outputs: int, count: int, ins: int, outs: int, matrices: tuple[int, ...]
) -> None:
    features, gradient, total = matrices
    vectors = outs // LANES
    panels, chunks = -(-vectors // _WIDEST_OUTER_PRODUCT), -(-count // MOST_PAIRS)
    for each in range(chunks):
        first, stop = count * each // chunks, count * (each + 1) // chunks
        sources, targets = inputs + first * _ROW_BYTES, outputs + first * _ROW_BYTES
        for panel in range(panels):
            left, right = vectors * panel // panels, vectors * (panel + 1) // panels
            skip = left * _VECTOR_BYTES
            add_outer_products(
                right - left,
                (
                    sources,
                    targets,
                    stop - first,
                    ins,
                    outs,
                    features,
                    gradient + skip,
                    total + skip,
                ),
            )


@njit(parallel=True)
def transpose(kernel: int, result: int, offsets: int, ins: int, outs: int) -> None:
    for offset in prange(offsets):
        start = np.int64(offset) * ins * outs
        for row in range(0, ins, LANES):
            for column in range(0, outs, LANES):
                source = kernel + (start + row * outs + column) * FLOAT_BYTES
                target = result + (start + column * ins + row) * FLOAT_BYTES
                transpose_square(source, outs, target, ins)


@njit()
def _group_of(lists: np.ndarray, turn: int, first: int, groups: int) -> int:
    """Cut the offsets, taken from `first` on, into groups with about as many pairs each."""
    before, total = 0, 1
    for each in range(len(lists)):
        count = lists[each + first - len(lists), 2]
        total += 2 * count
        before += count * (np.int64(each < turn) + np.int64(each <= turn))
    return before * groups // total


@njit()
def _cut(work: np.ndarray, tile: int, tiles: int) -> int:
    """Return a tile's first row."""
    if tile == tiles or len(work) == 0:
        return len(work)
    return _search(work, np.int64(0), len(work), work[-1] * tile // tiles)


@njit()
def _pairs_within(
    rows: np.ndarray, lists: np.ndarray, offset: int, top: int, bottom: int
) -> tuple[int, int, int]:
    """Return the addresses of an offset's inputs and outputs in a tile, and their count."""
    inputs, outputs, count = lists[offset, 0], lists[offset, 1], lists[offset, 2]
    first, stop = _search(rows, outputs, count, top), _search(rows, outputs, count, bottom)
    start = np.int64(rows.ctypes.data) + first * _ROW_BYTES
    return start + inputs * _ROW_BYTES, start + outputs * _ROW_BYTES, stop - first


@njit()
def _search(values: np.ndarray, start: int, count: int, wanted: int) -> int:
    """`np.searchsorted(values[start:][:count], wanted)`, which is slow to compile."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[start + middle] < wanted else (low, middle)
    return low


@njit()
def _clear(values: int, first: int, stop: int) -> None:
    for index in range(first, stop, LANES):
        store(values, index, full(0))
