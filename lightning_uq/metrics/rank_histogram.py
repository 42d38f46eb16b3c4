"""A fixed-size summary of values in [0, 1], from which their ranks can be read back.

Each value is a miss (row 0) or a hit (row 1). All go into a fine histogram, whose cells are evenly
spaced in asinh(logit / 4), and so are narrowest where predictions crowd: at confidence 1 and at
entropy 0. With few items, the order within a cell would still affect a metric. So the first values
are also stored exactly, and the histogram is used only once they no longer fit.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_uq.metrics.base import ProbabilityMetric

# The number of cells of a curve, and of the hits and of the misses that it stores exactly.
_SIZE = 2**18
# Many curves share the memory of a few, and their errors average out.
_FULL_SIZE_CURVES = 5
_SMALLEST_SHARE = 1 / 16

_SOFTNESS = 4.0
# The logits of the smallest and the largest float64 inside (0, 1).
_LOW, _HIGH = math.asinh(-745 / _SOFTNESS), math.asinh(37 / _SOFTNESS)
_EMPTY = -1.0


def cell_of(values: Tensor, cells: int) -> Tensor:
    """The index of each value's cell, in a histogram with this many cells."""
    place = (torch.asinh(torch.logit(values) / _SOFTNESS) - _LOW) / (_HIGH - _LOW)
    return (place.clamp_(0, 1) * (cells - 1)).round_().long()


class RankMetric(ProbabilityMetric):
    """A metric that depends on how hits and misses are ordered along one or more curves.

    A caller who will add at most `max_items` items can say so, to get a smaller state.
    """

    added: Tensor
    counts: Tensor
    sums: Tensor
    kept: Tensor
    kept_weights: Tensor

    def __init__(
        self, num_classes: int, *, curves: int = 1, max_items: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, **kwargs)
        share = min(1, max(_FULL_SIZE_CURVES / curves, _SMALLEST_SHARE))
        shape = curves, 2, max_items or int(share * _SIZE)
        self._add_sum("added", curves, 2, dtype=torch.int64)
        self._add_sum("counts", *shape)
        self._add_sum("sums", *shape)
        for name in ("kept", "kept_weights"):
            self._add_filled(name, self.sums.new_tensor(_EMPTY).expand(shape), _merge_kept)

    def _add(self, values: Tensor, hits: Tensor, weights: Tensor, curve: int = 0) -> None:
        counts, sums = self.counts[curve], self.sums[curve]
        for row, first in enumerate(self.added[curve].tolist()):
            if (room := counts.shape[1] - first) > 0:
                new = (hits == row).nonzero()[:room, 0]
                self.kept[curve, row, first : first + len(new)] = values[new]
                self.kept_weights[curve, row, first : first + len(new)] = weights[new]
        self.added[curve] += torch.stack([len(hits) - hits.sum(), hits.sum()])
        cells = counts.shape[1]
        index = cell_of(values, cells) + cells * hits
        counts.view(-1).index_add_(0, index, weights)
        sums.view(-1).index_add_(0, index, values * weights)

    def _groups(self, curve: int = 0, tolerance: float = 0) -> tuple[Tensor, Tensor]:
        """The summed weights and weighted values `[2, groups]` of tied items, by rising value.

        Values tie when they differ by no more than the relative `tolerance`.
        """
        counts, added = self.counts[curve], self.added[curve]
        kept = self.kept[curve, :, : int(added.sum())]
        filled = kept != _EMPTY
        if not torch.equal(filled.sum(dim=1), added) or not filled.any():
            occupied = counts.any(dim=0)
            return counts[:, occupied], self.sums[curve][:, occupied]
        values, order = kept[filled].sort()
        weights = self.kept_weights[curve, :, : kept.shape[1]][filled][order]
        group = (values.diff(prepend=values[:1]) > tolerance * values).cumsum(dim=0)
        groups = int(group[-1]) + 1
        index = group + groups * filled.nonzero()[order, 0]
        zeros = values.new_zeros(2 * groups)
        sizes = zeros.index_add(0, index, weights)
        return sizes.view(2, -1), zeros.index_add(0, index, values * weights).view(2, -1)


def _merge_kept(stacked: Tensor) -> Tensor:
    """Join the kept values of several ranks, as far as they fit."""
    merged = torch.full_like(stacked[0], _EMPTY)
    for row, parts in zip(merged.flatten(0, 1), stacked.flatten(1, 2).unbind(1), strict=True):
        values = parts[parts != _EMPTY][: len(row)]
        row[: len(values)] = values
    return merged
