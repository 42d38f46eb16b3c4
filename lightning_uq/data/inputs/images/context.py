"""Input features that describe each voxel's neighbourhood, computed without labels.

A small network in a short training sees neither how large a cluster of touching voxels is, nor
how straight. These features say so, and are invariant under rotations, reflections and shifts.
"""

import numpy as np

from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.event import voxel_keys
from lightning_uq.runtime.compiled import njit

_RADII = np.array([3.0, 8.0, 24.0])
_HALO_RADII = np.array([16.0, 48.0])
LARGEST_BLIP = 10
CONTEXT_WIDTH = 3 + len(_HALO_RADII) + 4 * len(_RADII)


def voxel_context(coords: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the features `[voxels, CONTEXT_WIDTH]` of one image, each scaled to order 1."""
    if not len(coords):
        return np.zeros((0, CONTEXT_WIDTH))
    _, first, site = np.unique(voxel_keys(coords), return_index=True, return_inverse=True)
    points = coords[first]
    weight = np.bincount(site, energy) + 1e-6
    cluster, sizes = touching_groups(points, np.zeros(len(points), int))
    is_blip = (sizes <= LARGEST_BLIP)[cluster]
    blips, moments = _neighbourhoods(points.astype(float), weight, cluster, is_blip)
    mean_energy = np.bincount(cluster, weight) / sizes
    columns = [
        np.log(sizes[cluster]) / 2 - 2,
        is_blip,
        np.log(mean_energy[cluster] + 0.01) + 1,
        np.log1p(blips) / 2,
        *_shapes(moments.cumsum(axis=1)),
    ]
    return np.column_stack(columns)[site]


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
    points: np.ndarray, weight: np.ndarray, cluster: np.ndarray, is_blip: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `points`, sorted by x, count nearby blips and sum the moments of its cluster.

    The moments are the weighted sums of v vᵀ, where v is 1 followed by a voxel's displacement,
    over the shell between each radius and the one before.
    """
    blips = np.zeros((len(points), len(_HALO_RADII)))
    moments = np.zeros((len(points), len(_RADII), 4, 4))
    x, v = points[:, 0].copy(), np.ones(4)
    for a in range(len(points)):
        first = np.searchsorted(x, x[a] - _HALO_RADII[-1])
        for b in range(first, np.searchsorted(x, x[a] + _HALO_RADII[-1], side="right")):
            if not is_blip[b] and cluster[b] != cluster[a]:
                continue
            for axis in range(3):
                v[axis + 1] = points[b, axis] - points[a, axis]
            squared = v[1] ** 2 + v[2] ** 2 + v[3] ** 2
            for ring in range(len(_HALO_RADII)):
                blips[a, ring] += is_blip[b] and squared <= _HALO_RADII[ring] ** 2
            for ring in range(len(_RADII)):
                if cluster[b] == cluster[a] and squared <= _RADII[ring] ** 2:
                    for i in range(4):
                        for j in range(4):
                            moments[a, ring, i, j] += weight[b] * v[i] * v[j]
                    break
    return blips, moments
