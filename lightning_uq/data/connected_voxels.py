"""Groups of voxels that touch, at a face, an edge or a corner."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from lightning_uq.data.event import voxel_keys


def touching_groups(coords: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the connected group of each row, and the number of distinct voxels in each group.

    Rows with different values of `within` never touch.
    """
    _, voxel = np.unique(voxel_keys(coords), return_inverse=True)
    _, first, site = np.unique(within * len(coords) + voxel, return_index=True, return_inverse=True)
    # A fourth coordinate, in steps of 2, keeps different values of `within` from touching.
    sites = np.column_stack([2 * within, coords])[first]
    pairs = KDTree(sites).query_pairs(1, p=np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(sites), len(sites)))
    _, group = connected_components(links, directed=False)
    return group[site], np.bincount(group)
