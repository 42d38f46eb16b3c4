"""Calibration errors: how far stated probabilities are from observed frequencies."""

from typing import Any

import torch
from torch import Tensor

from lightning_uq.errors import InputError
from lightning_uq.metrics.base import ProbabilityMetric, ScoredItems
from lightning_uq.metrics.rank_histogram import RankMetric

_MOST_BINS = 10_000


class AdaptiveCalibrationError(RankMetric):
    """The mean of |accuracy − confidence| over bins of equal count (Koh et al., eq. 3.1).

    Each bin holds exactly items / bins items. An item on a boundary, or a run of tied items, is
    shared between the bins in proportion, so the order of the rows never matters.

    Args:
        num_classes: The columns of the probabilities.
        bins: How many bins.
        mode: `max` bins the predicted class's probability. `marginal` bins each class's
            probability against how often it is the true class, and averages over classes.

    Example:
        >>> ace = AdaptiveCalibrationError(num_classes=2, bins=2)
        >>> probs = torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.8, 0.2], [0.9, 0.1]])
        >>> round(float(ace(probs, torch.tensor([1, 1, 0, 0]))), 4)  # (0.65 + 0.15) / 2
        0.4
    """

    higher_is_better = False

    def __init__(self, num_classes: int, bins: int = 15, mode: str = "max", **kwargs: Any) -> None:
        if mode not in ("max", "marginal"):
            raise InputError(f"mode must be 'max' or 'marginal', not {mode!r}")
        super().__init__(num_classes, curves=1 if mode == "max" else max(num_classes, 1), **kwargs)
        self.bins, self.mode = _checked(bins), mode

    def _accumulate(self, rows: ScoredItems) -> None:
        if self.mode == "max":
            self._add(rows.confidence, rows.correct)
            return
        for label, probs in enumerate(rows.probs.T.contiguous()):
            self._add(probs, rows.target == label, curve=label)

    def compute(self) -> Tensor:
        curves = range(len(self.counts))
        return torch.stack([_equal_count_error(*self._groups(c), self.bins) for c in curves]).mean()


class ExpectedCalibrationError(ProbabilityMetric):
    """|accuracy − confidence| in bins of equal width, weighted by their counts (Guo et al.).

    A bin includes its lower edge, and the last one includes 1 as well.

    Example:
        >>> ece = ExpectedCalibrationError(num_classes=2, bins=10)
        >>> round(float(ece(torch.tensor([[0.95, 0.05], [1.0, 0.0]]), torch.tensor([0, 1]))), 4)
        0.475
    """

    higher_is_better = False
    counts: Tensor
    hits: Tensor
    sums: Tensor

    def __init__(self, num_classes: int, bins: int = 15, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.bins = _checked(bins)
        self._add_sum("counts", bins, dtype=torch.int64)
        self._add_sum("hits", bins, dtype=torch.int64)
        self._add_sum("sums", bins)

    def _accumulate(self, rows: ScoredItems) -> None:
        confidence = rows.confidence
        index = (confidence * self.bins).long().clamp_(max=self.bins - 1)
        self.counts.index_add_(0, index, torch.ones_like(index))
        self.hits.index_add_(0, index, rows.correct.long())
        self.sums.index_add_(0, index, confidence)

    def compute(self) -> Tensor:
        return (self.hits - self.sums).abs().sum() / self.counts.sum()


def _equal_count_error(counts: Tensor, confidences: Tensor, bins: int) -> Tensor:
    if not counts.numel():
        return counts.new_tensor(torch.nan)
    sizes, excess = counts.sum(dim=0), counts[1] - confidences.sum(dim=0)
    ranks = sizes.cumsum(dim=0)
    edges = ranks[-1] * torch.arange(bins + 1, device=ranks.device) / bins
    group = torch.searchsorted(ranks, edges).clamp_(max=len(ranks) - 1)
    share_above_edge = (ranks[group] - edges) / sizes[group]
    excess_below_edge = excess.cumsum(dim=0)[group] - share_above_edge * excess[group]
    return excess_below_edge.diff().abs().sum() / ranks[-1]


def _checked(bins: int) -> int:
    if not isinstance(bins, int) or not 1 <= bins <= _MOST_BINS:
        raise InputError(f"bins must be an integer from 1 to {_MOST_BINS:,}, not {bins!r}")
    return bins
