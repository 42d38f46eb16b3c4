"""Packs each site (an active voxel) into one integer key, which sorts by event, then x, y and z.

A coordinate takes 16 bits, biased to be positive. The extreme values never hold a site on both
sides of a carry, so a neighbour's key is the site's key plus a constant.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from lightning_uq.errors import InputError

MAX_EVENTS = 2**15
_BIAS = 2**15
_SHIFTS = (32, 16, 0)
_EVENT_SHIFT = 48
# The lowest bit of each coordinate.
LOWEST_BITS = sum(1 << shift for shift in _SHIFTS)

# In MinkowskiEngine's order, with x fastest. Offset 26 − k is the opposite of offset k.
NEIGHBOUR_STEPS = tuple((x << 32) + (y << 16) + z for z, y, x in product((-1, 0, 1), repeat=3))
CENTRE = 13
CORNER_STEPS = tuple((x << 32) + (y << 16) + z for z, y, x in product((0, 1), repeat=3))


def pack(event: Tensor, coords: Tensor) -> Tensor:
    if not are_in_range(event, coords):
        raise range_error()
    return pack_unchecked(event, coords)


def pack_unchecked(event: Tensor, coords: Tensor) -> Tensor:
    x, y, z = (coords.long() + _BIAS).unbind(dim=1)
    return z.add(y, alpha=2**16).add_(x, alpha=2**32).add_(event.long(), alpha=2**_EVENT_SHIFT)


def are_in_range(event: Tensor, coords: Tensor) -> Tensor:
    """Return whether a key can hold each voxel, as one boolean on their device."""
    return (coords.long().abs() < _BIAS).all() & (event < MAX_EVENTS).all()


def range_error() -> InputError:
    return InputError(
        f"a batch may have {MAX_EVENTS:,} images, with coordinates within ±{_BIAS - 1:,}"
    )


def events_of(keys: Tensor) -> Tensor:
    return keys >> _EVENT_SHIFT


def coords_of(keys: Tensor) -> Tensor:
    """Unpack the coordinates that `pack` was given."""
    return torch.stack([(keys >> shift) & 0xFFFF for shift in _SHIFTS], dim=1) - _BIAS


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted keys without repeats, and each given key's row among them."""
    if not keys.is_cpu:
        return torch.unique(keys, return_inverse=True)
    # NumPy's vectorised sort is several times as fast as torch's.
    found, rows = np.unique(keys.numpy(), return_inverse=True)
    return torch.from_numpy(found), torch.from_numpy(rows)


def halve(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sorted keys of the next coarser level, and each site's row and corner (0–7)."""
    coarse, parent = distinct(halved(keys, 1))
    corner = ((keys >> 32) & 1) | ((keys >> 15) & 2) | ((keys << 2) & 4)
    return coarse, parent, corner


def halved(keys: Tensor, times: int | Tensor) -> Tensor:
    """Return the keys with their coordinates halved so many times, rounding down."""
    return (keys & -(2**_EVENT_SHIFT)) | ((keys >> times) & ((0xFFFF >> times) * LOWEST_BITS))


def neighbour_table(keys: Tensor) -> Tensor:
    """Return `[27, sites]`: the row of each site's neighbour at each offset, or −1."""
    wanted = keys + torch.tensor(NEIGHBOUR_STEPS, device=keys.device)[:, None]
    rows = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return rows.masked_fill_(keys[rows] != wanted, -1)
