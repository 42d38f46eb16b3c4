"""Where a voxel lies along the main axis of an image of one particle.

An electron and a photon differ in the first few voxels of their showers, which a small network
cannot find among thousands. These features mark them, and are invariant under rotations.
"""

import numpy as np

from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.event import voxel_keys
from lightning_uq.data.inputs.images.context import LARGEST_BLIP

AXIS_WIDTH = 4
# Neither a Bragg peak nor a far halo of blips may pull the axis round.
_MAX_WEIGHT_MEV, _BLIP_WEIGHT = 2.0, 0.05
_START_VOXELS = 6


def axis_features(coords: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the features `[voxels, AXIS_WIDTH]` of one image, each scaled to order 1."""
    if not len(coords):
        return np.zeros((0, AXIS_WIDTH))
    _, first, site = np.unique(voxel_keys(coords), return_index=True, return_inverse=True)
    cluster, sizes = touching_groups(coords[first], np.zeros(len(first), int))
    is_solid = (sizes > LARGEST_BLIP)[cluster]
    weight = np.bincount(site, energy).clip(1e-6, _MAX_WEIGHT_MEV)
    weight *= np.where(is_solid, 1, _BLIP_WEIGHT)

    offsets = coords[first] - np.average(coords[first], axis=0, weights=weight)
    axis = np.linalg.eigh(offsets.T * weight @ offsets).eigenvectors[:, -1]
    along = offsets @ axis
    across = np.log1p(np.linalg.norm(offsets - along[:, None] * axis, axis=1))
    # A shower starts at its narrow end.
    along *= -1 if weight @ (along * across) < 0 else 1
    from_start = along - along[is_solid].min(initial=0)
    to_end = along[is_solid].max(initial=0) - along
    columns = [
        np.arcsinh(from_start / 2) / 2 - 1.5,
        np.arcsinh(to_end / 2) / 2 - 1.5,
        across / 2 - 0.5,
        2 * np.exp(-np.abs(from_start) / _START_VOXELS),
    ]
    return np.column_stack(columns)[site]
