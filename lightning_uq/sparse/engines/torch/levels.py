"""Finds the sites of every level, and the links between them, with one wait for the device.

The host must wait to learn any size that depends on the data. So each level is given as many
columns as there are voxels, and all the true sizes are read together at the end.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse import keys as site_keys
from lightning_uq.sparse.keys import CENTRE, CORNER_STEPS, LOWEST_BITS, NEIGHBOUR_STEPS

# A site links to its neighbours up to the centre, whose mirror images give the other offsets, and
# to its parent, by one of eight corners.
FIRST_CORNER = CENTRE + 1
_PADDING = torch.iinfo(torch.int64).max


@dataclass(frozen=True)
class Links:
    """The sites of several levels, and the rows that each of them contributes to.

    Attributes:
        keys: `[levels, voxels]`, each level's sorted keys, and then padding.
        found: `[links, levels, voxels]`, whether a site has that link.
        targets: The same shape: the row that it leads to, on the next level for a parent.
        counts: `[links, levels]`, on the host: how many were found.
    """

    keys: Tensor
    found: Tensor
    targets: Tensor
    counts: np.ndarray


def find_levels(voxel_keys: Tensor, levels: int, in_range: Tensor | None = None) -> Links:
    """Link the sites of keys in any order. `in_range` is checked during the same wait."""
    device, voxels = voxel_keys.device, len(voxel_keys)
    halvings = torch.arange(levels, device=device)[:, None]
    ordered = _sorted(site_keys.halved(voxel_keys, halvings))
    is_repeat = ordered.diff(prepend=ordered[:, :1] - 1) == 0
    keys = _sorted(ordered.masked_fill_(is_repeat, _PADDING))
    sizes = voxels - is_repeat.sum(dim=1, keepdim=True)

    steps = upload(np.array([*NEIGHBOUR_STEPS[:FIRST_CORNER], *CORNER_STEPS]), device)[:, None]
    rows, is_near = _look_up(keys, sizes, keys[:, None] - steps[:FIRST_CORNER])
    parents = torch.searchsorted(keys.roll(-1, 0), site_keys.halved(keys, 1), out_int32=True)
    is_child = (keys & LOWEST_BITS) == steps[FIRST_CORNER:, None]
    is_child[:, -1].zero_()

    found = torch.cat([is_near.transpose(0, 1), is_child])
    found &= torch.arange(voxels, device=device) < sizes
    targets = torch.cat([rows.transpose(0, 1), parents.expand(8, -1, -1)])
    counts = found.count_nonzero(dim=2)
    if in_range is not None:
        counts = counts.where(in_range, -1)
    on_host = counts.cpu().numpy()
    if on_host[0, 0] < 0:
        raise site_keys.range_error()
    return Links(keys, found, targets, on_host)


def _sorted(keys: Tensor) -> Tensor:
    # NumPy's vectorised sort is several times as fast as torch's.
    return torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values


def _look_up(keys: Tensor, sizes: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row of each key `[levels, links, voxels]` in its level, and if it is there."""
    if not keys.is_cpu:
        rows = torch.searchsorted(keys, wanted.flatten(1)).minimum(sizes - 1)
        return rows.int().view_as(wanted), keys.gather(1, rows).view_as(wanted) == wanted
    # The CPU knows the sizes without waiting, and can skip the padding.
    places, is_there = np.zeros(wanted.shape, np.int32), np.zeros(wanted.shape, bool)
    for level, (size,) in enumerate(sizes.tolist()):
        own, asked = keys.numpy()[level, :size], wanted.numpy()[level, :, :size]
        places[level, :, :size] = at = own[:-1].searchsorted(asked)
        is_there[level, :, :size] = own[at] == asked
    return torch.from_numpy(places), torch.from_numpy(is_there)


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device. A blocking copy would first wait for all the work that is queued."""
    return torch.from_numpy(values).to(device, non_blocking=True)
