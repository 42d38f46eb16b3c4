"""How well the predictive entropy tells right answers from wrong ones."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_uq.metrics import histogram
from lightning_uq.metrics.base import ProbabilityMetric, Rows


class _EntropyMetric(ProbabilityMetric):
    """Holds the entropies of right and wrong answers, as shares of the largest possible."""

    higher_is_better = True
    counts: Tensor
    sums: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self._add_sum("counts", 2, histogram.CELLS, dtype=torch.int64)
        self._add_sum("sums", 2, histogram.CELLS)

    def _accumulate(self, rows: Rows) -> None:
        share = torch.special.entr(rows.probs).sum(dim=1) / math.log(self.num_classes)
        histogram.add(self.counts, self.sums, share.clamp_(0, 1), rows.correct)


class EntropyAUROC(_EntropyMetric):
    """The chance that a right answer has lower entropy than a wrong one. A tie counts half.

    Example:
        >>> probs = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]])
        >>> float(EntropyAUROC(num_classes=2)(probs, torch.tensor([0, 1, 0])))
        0.5
    """

    def compute(self) -> Tensor:
        wrong, right, _ = histogram.ranked_groups(self.counts, self.sums)
        right_below = right.cumsum(dim=0) - right / 2
        return (wrong * right_below).sum() / (wrong.sum() * right.sum())


class EntropyWasserstein(_EntropyMetric):
    """The Wasserstein-1 distance in nats between the entropies of right and of wrong answers.

    Example:
        >>> probs = torch.tensor([[1.0, 0.0], [0.5, 0.5]])
        >>> round(float(EntropyWasserstein(num_classes=2)(probs, torch.tensor([0, 1]))), 4)  # ln 2
        0.6931
    """

    def compute(self) -> Tensor:
        counts = self.counts.double()
        totals = counts.sum(dim=1, keepdim=True)
        if not totals.all():
            return counts.new_tensor(torch.nan)
        occupied = counts > 0
        values, order = (self.sums / counts)[occupied].sort(stable=True)
        signed_shares = counts / totals * counts.new_tensor([[-1], [1]])
        cdf_gap = signed_shares[occupied][order].cumsum(dim=0)
        return (cdf_gap[:-1].abs() * values.diff()).sum() * math.log(self.num_classes)
