"""The closest pair of voxels between every two particles."""

from itertools import pairwise

import numba
import numpy as np

from lightning_uq.runtime.compiled import njit

_BLOCK = 16


def closest_pairs(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return `[particles, particles]`, where i, j is the row of the voxel of i closest to j.

    Particle i owns the rows from `bounds[i]` up to `bounds[i + 1]`. Entries i, j and j, i name
    one pair, also when several pairs tie. It is quickest when neighbouring rows are close.
    """
    firsts = [np.arange(first, stop, _BLOCK) for first, stop in pairwise(bounds)]
    block_bounds = np.concatenate([*firsts, bounds[-1:]])
    low, high = (f.reduceat(points, block_bounds[:-1]) for f in (np.minimum, np.maximum))
    return _search(points, block_bounds, low, high, np.searchsorted(block_bounds, bounds))


@njit()
def _search(
    points: np.ndarray, rows: np.ndarray, low: np.ndarray, high: np.ndarray, blocks: np.ndarray
) -> np.ndarray:
    """Search by bounding boxes. Particle i spans `blocks[i : i + 2]`, block a `rows[a : a + 2]`."""
    count = len(blocks) - 1
    closest = np.zeros((count, count), np.int64)
    for i in range(count):
        for j in range(i + 1, count):
            # The blocks' first voxels give a near pair, which rules out almost every two boxes.
            best = np.inf
            for a in range(blocks[i], blocks[i + 1]):
                for b in range(blocks[j], blocks[j + 1]):
                    distance = _squared_gap(points, points, rows[a], rows[b])
                    if distance < best:
                        best, closest[i, j], closest[j, i] = distance, rows[a], rows[b]
            for a in range(blocks[i], blocks[i + 1]):
                for b in range(blocks[j], blocks[j + 1]):
                    if _squared_gap(low, high, a, b) >= best:
                        continue
                    for p in range(rows[a], rows[a + 1]):
                        for q in range(rows[b], rows[b + 1]):
                            distance = _squared_gap(points, points, p, q)
                            if distance < best:
                                best, closest[i, j], closest[j, i] = distance, p, q
    return closest


@numba.njit(inline="always")
def _squared_gap(low: np.ndarray, high: np.ndarray, a: int, b: int) -> float:
    """Return the squared distance of two boxes. A point is a box whose corners coincide."""
    total = 0.0
    for axis in range(3):
        total += max(low[a, axis] - high[b, axis], low[b, axis] - high[a, axis], 0.0) ** 2
    return total
