"""Groups of voxels that touch, at a face, an edge or a corner."""

import numba
import numpy as np

from lightning_uq.data.event import voxel_keys
from lightning_uq.runtime.compiled import njit


def touching_groups(coords: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the connected group of each row, and the number of distinct voxels in each group.

    Rows with different values of `within` never touch.
    """
    keys = voxel_keys(coords)
    order = np.lexsort((keys, within))
    group = np.empty(len(keys), np.int64)
    group[order], sizes = _groups(keys[order], within[order].astype(np.int64))
    return group, sizes


@njit()
def _groups(keys: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each of the sorted voxels to the earlier ones that it touches, by union-find."""
    parent = np.arange(len(keys))
    # The five lines along z that hold a voxel's earlier neighbours.
    for x, y in ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 0)):
        first = 0
        for row in range(len(keys)):
            middle = keys[row] + (x << 32) + (y << 16)
            while first < row and (within[first] < within[row] or keys[first] < middle - 1):
                first += 1
            other = first
            while other < row and keys[other] <= middle + 1:
                a, b = _root(parent, row), _root(parent, other)
                parent[max(a, b)] = min(a, b)
                # Past a run of copies of one voxel, which are joined to each other already.
                other += 1
                if other < row and keys[other] == keys[other - 1]:
                    other += np.searchsorted(keys[other:row], keys[other] + 1)
    group, sizes, count = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int64), 0
    for row in range(len(keys)):
        root = _root(parent, row)
        group[row] = count if root == row else group[root]
        count += 1 if root == row else 0
        if not row or keys[row] != keys[row - 1] or within[row] != within[row - 1]:
            sizes[group[row]] += 1
    return group, sizes[:count]


@numba.njit
def _root(parent: np.ndarray, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row
