"""A batch of sparse images, ready for a network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_uq.sparse.engines import engine_for
from lightning_uq.sparse.keys import distinct, pack
from lightning_uq.sparse.sites import Sites


@dataclass(frozen=True)
class SparseTensor:
    """Features on distinct sites.

    Attributes:
        features: `[sites, channels]`.
        sites: The active voxels that the features belong to.
        images: How many images the batch has, empty ones too.
        site_of_voxel: For each voxel that the caller gave, its row in `features`.
    """

    features: Tensor
    sites: Sites
    images: int
    site_of_voxel: Tensor


def sparse_tensor(
    coords: Tensor, image: Tensor, values: Tensor, *, images: int, engine: str = "auto"
) -> SparseTensor:
    """Build a sparse tensor from voxels in any order. A repeated voxel's energies are added up.

    Args:
        coords: `[voxels, 3]` integers.
        image: `[voxels]`, each voxel's image, from 0 to `images` − 1.
        values: `[voxels, channels]`: the energy, then any others, which are averaged over repeats.
        images: How many images there are.
        engine: A value of `model.engine`.
    """
    keys, site_of_voxel = distinct(pack(image, coords))
    features = values.new_zeros(len(keys), values.shape[1]).index_add(0, site_of_voxel, values)
    if len(keys) < len(values):
        repeats = site_of_voxel.bincount()[:, None]
        features = torch.cat([features[:, :1], features[:, 1:] / repeats], dim=1)
    sites = engine_for(engine, coords.device)(keys)
    return SparseTensor(features, sites, images, site_of_voxel)
