"""The closest pair of voxels between every two particles."""

from itertools import pairwise

import numba
import numpy as np
from scipy.spatial import KDTree

from lightning_uq.runtime.compiled import njit
from lightning_uq.runtime.progress import progress

_BLOCK = 16
_STRIDE = 4
# Comparing boxes takes time as the product of two particles' sizes. Above this, a tree is quicker.
_LARGE_VOXELS = 20_000


def closest_pairs(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return `[particles, particles]`, where i, j is the row of the voxel of i closest to j.

    Particle i owns the rows from `bounds[i]` up to `bounds[i + 1]`. Entries i, j and j, i name
    one pair, also when several pairs tie. It is quickest when neighbouring rows are close.
    """
    firsts = [np.arange(first, stop, _BLOCK) for first, stop in pairwise(bounds)]
    block_bounds = np.concatenate([*firsts, bounds[-1:]])
    low, high = (f.reduceat(points, block_bounds[:-1]) for f in (np.minimum, np.maximum))
    blocks, is_large = np.searchsorted(block_bounds, bounds), np.diff(bounds) > _LARGE_VOXELS
    # After the blocks' boxes come those of the whole particles.
    low = np.concatenate([low, np.minimum.reduceat(low, blocks[:-1])])
    high = np.concatenate([high, np.maximum.reduceat(high, blocks[:-1])])
    closest = np.zeros((len(firsts), len(firsts)), np.int64)
    small = np.flatnonzero(~is_large)
    # Python handles a signal only between two compiled calls, so each is for one particle.
    for place, i in enumerate(small):
        _search_boxes(points, block_bounds, low, high, blocks, i, small[place + 1 :], closest)
    if is_large.any():
        clouds = [_Cloud(points, *span) for span in pairwise(bounds)]
        pairs = np.argwhere(np.triu(is_large[:, None] | is_large, 1))
        for i, j in progress(pairs, label="a large event's edges", unit="pair"):
            closest[i, j], closest[j, i] = _search_trees(clouds[i], clouds[j])
    return closest


class _Tree:
    """A k-d tree of some rows of `points`. A run of equal points would be one slow leaf."""

    def __init__(self, points: np.ndarray, rows: np.ndarray) -> None:
        self.rows = rows[np.append(True, np.diff(points[rows], axis=0).any(axis=1))]
        self.tree = KDTree(points[self.rows], balanced_tree=False)


class _Cloud:
    """One particle: its first row, a tree of its blocks' first voxels, and one of all."""

    def __init__(self, points: np.ndarray, first: int, stop: int) -> None:
        self.first = first
        self.coarse, self.fine = (_Tree(points, np.arange(first, stop, n)) for n in (_BLOCK, 1))


def _search_trees(a: _Cloud, b: _Cloud) -> tuple[int, int]:
    """Return the rows of the closest pair. Of several, it is the one that `_search_boxes` finds."""
    coarse_gap, coarse = _tied_pairs(a.coarse, b.coarse, np.inf)
    gap, fine = _tied_pairs(a.fine, b.fine, coarse_gap)
    p, q = fine if gap < coarse_gap else coarse
    best = np.lexsort((q, p, (q - b.first) // _BLOCK, (p - a.first) // _BLOCK))[0]
    return p[best], q[best]


def _tied_pairs(a: _Tree, b: _Tree, gap: float) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
    """Return the smallest distance, which is known to be `gap` at most, and all pairs at it."""
    if len(a.rows) > len(b.rows):
        gap, (q, p) = _tied_pairs(b, a, gap)
        return gap, (p, q)
    # Two distances on the lattice that differ at all differ by more than this.
    margin = 1e-7
    # Each sample of the points tightens the bound, which lets the next one's queries end early.
    for step in (1024, 32, 1):
        distances, _ = b.tree.query(a.tree.data[::step], distance_upper_bound=gap + margin)
        gap = min(gap, distances.min())
    tied = np.flatnonzero(distances < gap + margin)
    near = KDTree(a.tree.data[tied])
    pairs = near.sparse_distance_matrix(b.tree, gap + margin, output_type="ndarray")
    return gap, (a.rows[tied[pairs["i"]]], b.rows[pairs["j"]])


@njit()
def _search_boxes(
    points: np.ndarray,
    rows: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    blocks: np.ndarray,
    i: int,
    others: np.ndarray,
    closest: np.ndarray,
) -> None:
    """Search by bounding boxes. Particle i spans `blocks[i : i + 2]`, block a `rows[a : a + 2]`."""
    for j in others:
        # Every few blocks give a bound. Squared distances are whole numbers, so ties stay below it.
        best = np.inf
        for a in range(blocks[i], blocks[i + 1], _STRIDE):
            for b in range(blocks[j], blocks[j + 1], _STRIDE):
                best = min(best, _squared_gap(points, points, rows[a], rows[b]) + 0.5)
        # The blocks' first voxels give a near pair, which rules out almost every two boxes.
        for a in range(blocks[i], blocks[i + 1]):
            if _squared_gap(low, high, a, blocks[-1] + j) >= best:
                continue
            for b in range(blocks[j], blocks[j + 1]):
                distance = _squared_gap(points, points, rows[a], rows[b])
                if distance < best:
                    best, closest[i, j], closest[j, i] = distance, rows[a], rows[b]
        for a in range(blocks[i], blocks[i + 1]):
            if _squared_gap(low, high, a, blocks[-1] + j) >= best:
                continue
            for b in range(blocks[j], blocks[j + 1]):
                if _squared_gap(low, high, a, b) >= best:
                    continue
                for p in range(rows[a], rows[a + 1]):
                    if _squared_gap_to_box(points, p, low, high, b) >= best:
                        continue
                    for q in range(rows[b], rows[b + 1]):
                        distance = _squared_gap(points, points, p, q)
                        if distance < best:
                            best, closest[i, j], closest[j, i] = distance, p, q


@numba.njit
def _squared_gap_to_box(
    points: np.ndarray, p: int, low: np.ndarray, high: np.ndarray, b: int
) -> float:
    total = 0.0
    for axis in range(3):
        total += max(points[p, axis] - high[b, axis], low[b, axis] - points[p, axis], 0.0) ** 2
    return total


@numba.njit
def _squared_gap(low: np.ndarray, high: np.ndarray, a: int, b: int) -> float:
    """Return the squared distance of two boxes. A point is a box whose corners coincide."""
    total = 0.0
    for axis in range(3):
        total += max(low[a, axis] - high[b, axis], low[b, axis] - high[a, axis], 0.0) ** 2
    return total
