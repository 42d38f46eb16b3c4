"""The closest pair of voxels between every two particles."""

import numba
import numpy as np


@numba.njit(cache=True)
def closest_pairs(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """`[particles, particles]`: entry i, j is the row of the voxel of i that is closest to j.

    Particle i owns the rows from `bounds[i]` up to `bounds[i + 1]`. Entries i, j and j, i name
    one pair, also when several pairs tie.
    """
    count = len(bounds) - 1
    closest = np.zeros((count, count), np.int64)
    for i in range(count):
        for j in range(i + 1, count):
            a, b = _closest_pair(
                points[bounds[i] : bounds[i + 1]], points[bounds[j] : bounds[j + 1]]
            )
            closest[i, j], closest[j, i] = bounds[i] + a, bounds[j] + b
    return closest


@numba.njit(cache=True)
def _closest_pair(these: np.ndarray, those: np.ndarray) -> tuple[int, int]:
    # A coarse pass finds a near pair, so that the full pass can skip almost everything.
    bound = np.inf
    for a in range(0, len(these), 32):
        for b in range(0, len(those), 8):
            bound = min(bound, _squared_distance(these, a, those, b))
    bound = np.sqrt(bound)

    best, pair = np.inf, (0, 0)
    anchor, clearance = 0, 0.0
    for a in range(len(these)):
        # By the triangle inequality, a voxel beside a distant one is distant too.
        margin = clearance - bound - 1e-6
        if margin > 0 and _squared_distance(these, a, these, anchor) < margin * margin:
            continue
        nearest = np.inf
        for b in range(len(those)):
            distance = _squared_distance(these, a, those, b)
            if distance < nearest:
                nearest = distance
                if distance < best:
                    best, pair = distance, (a, b)
        anchor, clearance = a, np.sqrt(nearest)
        bound = min(bound, clearance)
    return pair


@numba.njit(inline="always")
def _squared_distance(these: np.ndarray, a: int, those: np.ndarray, b: int) -> float:
    x, y, z = these[a, 0] - those[b, 0], these[a, 1] - those[b, 1], these[a, 2] - those[b, 2]
    return x * x + y * y + z * z
