"""Input features that describe each voxel's neighbourhood, computed without labels.

A small network in a short training sees neither how large a cluster of touching voxels is, nor
how straight. These features say so, and are invariant under rotations, reflections and shifts.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.event import voxel_keys
from lightning_uq.errors import InputError
from lightning_uq.runtime.compiled import njit
from lightning_uq.runtime.progress import progress

_RADII = np.array([3.0, 8.0, 24.0])
_HALO_RADII = np.array([16.0, 48.0])
LARGEST_BLIP = 10
CONTEXT_WIDTH = 3 + len(_HALO_RADII) + 4 * len(_RADII)

# A voxel's neighbours all lie in the cells of this size that touch its own.
_CELL = int(_HALO_RADII[-1])
_MAX_PAIRS = 10**10
# An image up to this size is done in one call. A larger one is done in parts of at most this size.
_PART_VOXELS = 20_000


def voxel_context(coords: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the features `[voxels, CONTEXT_WIDTH]` of one image, each scaled to order 1."""
    if not len(coords):
        return np.zeros((0, CONTEXT_WIDTH))
    _, first, site = np.unique(voxel_keys(coords), return_index=True, return_inverse=True)
    points = coords[first]
    weight = np.bincount(site, energy) + 1e-6
    _check_density(points)
    cluster, sizes = touching_groups(points, np.zeros(len(points), int))
    is_blip = (sizes <= LARGEST_BLIP)[cluster]
    mean_energy = np.bincount(cluster, weight) / sizes
    features = np.empty((len(points), CONTEXT_WIDTH))
    features[:, :3] = np.column_stack(
        [np.log(sizes[cluster]) / 2 - 2, is_blip, np.log(mean_energy[cluster] + 0.01) + 1]
    )
    for rows, nearby in _parts(points):
        known = points[nearby].astype(float), weight[nearby], cluster[nearby], is_blip[nearby]
        blips, moments = _neighbourhoods(nearby.searchsorted(rows), *known)
        columns = [np.log1p(blips) / 2, *_shapes(moments.cumsum(axis=1))]
        features[rows, 3:] = np.column_stack(columns)
    return features[site]


def _check_density(points: np.ndarray) -> None:
    """Refuse an image with too many pairs of nearby voxels, as the time grows with their number."""
    if len(points) ** 2 <= _MAX_PAIRS:
        return
    cells = points // _CELL
    _, first, counts = np.unique(voxel_keys(cells), return_index=True, return_counts=True)
    tree = KDTree(cells[first])
    if (
        pairs := tree.count_neighbors(tree, 1, p=np.inf, weights=counts.astype(float))
    ) > _MAX_PAIRS:
        raise InputError(
            f"its {len(points):,} voxels make {pairs:.1e} nearby pairs, past the limit of "
            f"{_MAX_PAIRS:.0e} for the context features. Set image.context=false, or cut the "
            "voxels of least energy."
        )


def _parts(points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of rows, each with the rising rows of all voxels that may be near them."""
    if len(points) <= _PART_VOXELS:
        yield np.arange(len(points)), np.arange(len(points))
        return
    # The points are sorted by x already, so it is enough to divide y and z.
    cells = points[:, 1:] // _CELL
    order = np.lexsort(cells.T)
    groups = np.split(order, np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1)
    rows_of = {tuple(cells[rows[0]].tolist()): rows for rows in groups}
    for (y, z), rows in progress(rows_of.items(), label="a large event's context", unit="cell"):
        around = product((y - 1, y, y + 1), (z - 1, z, z + 1))
        nearby = np.sort(np.concatenate([rows_of[cell] for cell in around if cell in rows_of]))
        # Python handles a signal only between two compiled calls, so each is kept short.
        size = int(np.clip(_PART_VOXELS**2 // len(nearby), 1000, _PART_VOXELS))
        for first in range(0, len(rows), size):
            yield rows[first : first + size], nearby


def _shapes(moments: np.ndarray) -> list[np.ndarray]:
    """Return for each radius the energy, the width, and the voxel's offset from axis and centre."""
    energy = moments[..., 0, 0]
    centre = moments[..., 0, 1:] / energy[..., None]
    spread = moments[..., 1:, 1:] / energy[..., None, None]
    spread -= centre[..., :, None] * centre[..., None, :]
    # High powers of a scatter matrix project onto its main axis, and cost less than eigenvectors.
    axis = spread + 1e-9 * np.eye(3)
    for _ in range(4):
        axis = axis @ axis
        axis /= np.einsum("...ii", axis)[..., None, None]
    across = np.eye(3) - axis
    width = np.einsum("...ij,...ij", spread, across)
    off_axis = np.einsum("...i,...ij,...j", centre, across, centre)
    return [
        np.log(energy / _RADII + 0.01),
        np.log(width + 0.05) / 2,
        np.log(off_axis + 0.05) / 2,
        4 * np.linalg.norm(centre, axis=-1) / _RADII,
    ]


@njit()
def _neighbourhoods(
    rows: np.ndarray,
    points: np.ndarray,
    weight: np.ndarray,
    cluster: np.ndarray,
    is_blip: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For some `rows` of `points`, sorted by x, count nearby blips and sum its cluster's moments.

    The moments are the weighted sums of v vᵀ, where v is 1 followed by a voxel's displacement,
    over the shell between each radius and the one before.
    """
    blips = np.zeros((len(rows), len(_HALO_RADII)))
    moments = np.zeros((len(rows), len(_RADII), 4, 4))
    x, v = points[:, 0].copy(), np.ones(4)
    for row, a in enumerate(rows):
        first = np.searchsorted(x, x[a] - _HALO_RADII[-1])
        for b in range(first, np.searchsorted(x, x[a] + _HALO_RADII[-1], side="right")):
            if not is_blip[b] and cluster[b] != cluster[a]:
                continue
            for axis in range(3):
                v[axis + 1] = points[b, axis] - points[a, axis]
            squared = v[1] ** 2 + v[2] ** 2 + v[3] ** 2
            for ring in range(len(_HALO_RADII)):
                blips[row, ring] += is_blip[b] and squared <= _HALO_RADII[ring] ** 2
            for ring in range(len(_RADII)):
                if cluster[b] == cluster[a] and squared <= _RADII[ring] ** 2:
                    for i in range(4):
                        for j in range(4):
                            moments[row, ring, i, j] += weight[b] * v[i] * v[j]
                    break
    return blips, moments
