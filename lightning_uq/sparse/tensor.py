"""A batch of sparse images, ready for a network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_uq.runtime.precision import at_least_float32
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
    coords: Tensor,
    image: Tensor,
    values: Tensor,
    *,
    images: int,
    engine: str = "auto",
    levels: int = 1,
) -> SparseTensor:
    """Build a sparse tensor from voxels in any order. A repeated voxel's energies are added up.

    Args:
        coords: `[voxels, 3]` integers.
        image: `[voxels]`, each voxel's image, from 0 to `images` − 1.
        values: `[voxels, channels]`: the energy, then any others, which are averaged over repeats.
        images: How many images there are.
        engine: A value of `model.engine`.
        levels: How many resolutions will be used. An engine may map them all at once.
    """
    chosen, values = engine_for(engine, coords.device), at_least_float32(values)
    if hasattr(chosen, "sites_of_voxels"):
        sites, site_of_voxel = chosen.sites_of_voxels(image, coords, levels)
        keys = sites.keys
    else:
        keys, site_of_voxel = distinct(pack(image, coords))
        sites = chosen.make_sites(keys)
    features = values.new_zeros(len(keys), values.shape[1]).index_add_(0, site_of_voxel, values)
    if len(keys) < len(values):
        # `bincount` would wait for the device.
        ones = torch.ones_like(values[:, :1])
        repeats = values.new_zeros(len(keys), 1).index_add_(0, site_of_voxel, ones)
        features = torch.cat([features[:, :1], features[:, 1:] / repeats], dim=1)
    return SparseTensor(features, sites, images, site_of_voxel)
