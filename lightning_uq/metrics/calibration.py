"""Calibration errors: how far stated probabilities are from observed frequencies."""

from typing import Any

import torch
from torch import Tensor

from lightning_uq.errors import InputError
from lightning_uq.metrics import functional
from lightning_uq.metrics.base import ProbabilityMetric, ScoredItems
from lightning_uq.metrics.functional import BINS
from lightning_uq.metrics.rank_histogram import RankMetric

_MAX_BINS = 10_000


class AdaptiveCalibrationError(RankMetric):
    """The mean of `|accuracy − confidence|` over bins of equal count (Koh et al., eq. 3.1).

    Each bin holds exactly items / bins items. An item on a boundary, or a run of tied items, is
    shared between the bins in proportion, so the order of the rows never matters. With weights,
    each bin holds the same summed weight.

    Args:
        num_classes: The number of classes.
        bins: The number of bins.
        mode: `max` bins the predicted class's probability. `marginal` bins each class's
            probability against how often it is the true class, and averages over classes.

    Example:
        >>> ace = AdaptiveCalibrationError(num_classes=2, bins=2)
        >>> probs = torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.8, 0.2], [0.9, 0.1]])
        >>> round(float(ace(probs, torch.tensor([1, 1, 0, 0]))), 4)  # (0.65 + 0.15) / 2
        0.4
    """

    higher_is_better = False

    def __init__(
        self, num_classes: int, bins: int = BINS, mode: str = "max", **kwargs: Any
    ) -> None:
        if mode not in ("max", "marginal"):
            raise InputError(f"mode must be 'max' or 'marginal', not {mode!r}")
        super().__init__(num_classes, curves=1 if mode == "max" else max(num_classes, 1), **kwargs)
        self.bins, self.mode = _checked(bins), mode

    def _accumulate(self, rows: ScoredItems) -> None:
        if self.mode == "max":
            self._add(rows.confidence, rows.correct, rows.weight)
            return
        for label, probs in enumerate(rows.probs.T.contiguous()):
            self._add(probs, rows.target == label, rows.weight, curve=label)

    def compute(self) -> Tensor:
        errors = []
        for curve in range(len(self.counts)):
            counts, sums = self._groups(curve)
            items, excess = counts.sum(dim=0), counts[1] - sums.sum(dim=0)
            errors.append(functional.adaptive_calibration_error(items, excess, self.bins))
        return torch.stack(errors).mean()


class ExpectedCalibrationError(ProbabilityMetric):
    """`|accuracy − confidence|` in bins of equal width, weighted by their counts (Guo et al.).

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

    def __init__(self, num_classes: int, bins: int = BINS, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.bins = _checked(bins)
        self._add_sum("counts", bins)
        self._add_sum("hits", bins)
        self._add_sum("sums", bins)

    def _accumulate(self, rows: ScoredItems) -> None:
        index = functional.equal_width_bin(rows.confidence, self.bins)
        self.counts.index_add_(0, index, rows.weight)
        self.hits.index_add_(0, index, rows.correct * rows.weight)
        self.sums.index_add_(0, index, rows.confidence * rows.weight)

    def compute(self) -> Tensor:
        return functional.calibration_error(self.counts, self.hits - self.sums)


def _checked(bins: int) -> int:
    if not isinstance(bins, int) or not 1 <= bins <= _MAX_BINS:
        raise InputError(f"bins must be an integer from 1 to {_MAX_BINS:,}, not {bins!r}")
    return bins
