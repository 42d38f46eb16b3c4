"""A fine histogram of values in [0, 1], from which their ranks can be read back.

Counts and sums are kept apart for misses (row 0) and hits (row 1), in `[2, cells]` tensors.
Cells are evenly spaced in asinh(logit / 4), so they are narrowest where predictions crowd: at
confidence 1 and at entropy 0.
"""

import math

import torch
from torch import Tensor

CELLS = 2**19

_SOFTNESS = 4.0
# The logits of the smallest and the largest float64 inside (0, 1).
_LOW, _HIGH = math.asinh(-745 / _SOFTNESS), math.asinh(37 / _SOFTNESS)
_FEW_ITEMS = 8
_ROUNDING = 1e-14


def add(counts: Tensor, sums: Tensor, values: Tensor, hits: Tensor) -> None:
    cells = counts.shape[1]
    place = (torch.asinh(torch.logit(values) / _SOFTNESS) - _LOW) / (_HIGH - _LOW)
    index = (place.clamp_(0, 1) * (cells - 1)).round_().long() + cells * hits
    counts.view(-1).index_add_(0, index, torch.ones_like(index))
    sums.view(-1).index_add_(0, index, values)


def ranked_groups(counts: Tensor, sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The misses, hits and summed values of groups of tied items, by rising value.

    A crowded cell is one group. In a cell of a few items, the hits and the misses are put in the
    order of their means, so that two close values are not taken for a tie.
    """
    occupied = counts.sum(dim=0) > 0
    counts, sums = counts[:, occupied].double(), sums[:, occupied]
    miss_mean, hit_mean = sums / counts
    apart = (counts.sum(dim=0) <= _FEW_ITEMS) & (
        (miss_mean - hit_mean).abs() > _ROUNDING * torch.maximum(miss_mean, hit_mean)
    )
    # Each cell offers two slots, and the class with the higher mean takes the second.
    is_second = torch.stack([apart & (miss_mean > hit_mean), apart & (hit_mean > miss_mean)])
    slots = torch.stack([~is_second, is_second], dim=2)
    misses, hits = (counts[:, :, None] * slots).flatten(1)
    totals = (sums[:, :, None] * slots).sum(dim=0).flatten()
    filled = misses + hits > 0
    return misses[filled], hits[filled], totals[filled]
