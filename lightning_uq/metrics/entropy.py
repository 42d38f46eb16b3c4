"""How well the predictive entropy tells right answers from wrong ones."""

import math

import torch
from torch import Tensor

from lightning_uq.metrics.base import ScoredItems
from lightning_uq.metrics.functional import auroc, wasserstein
from lightning_uq.metrics.rank_histogram import RankMetric

# The same probabilities in another order give an entropy that differs in its last bits.
_ROUNDING = 1e-14


class _EntropyMetric(RankMetric):
    """Holds the entropies of right and wrong answers, as shares of the largest possible."""

    higher_is_better = True

    def _accumulate(self, rows: ScoredItems) -> None:
        share = torch.special.entr(rows.probs).sum(dim=1) / math.log(self.num_classes)
        self._add(share.clamp_(0, 1), rows.correct, rows.weight)


class EntropyAUROC(_EntropyMetric):
    """The chance that a right answer has lower entropy than a wrong one. A tie counts half.

    Example:
        >>> probs = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]])
        >>> float(EntropyAUROC(num_classes=2)(probs, torch.tensor([0, 1, 0])))
        0.5
    """

    def compute(self) -> Tensor:
        (wrong, right), _ = self._groups(tolerance=_ROUNDING)
        return auroc(right, wrong)


class EntropyWasserstein(_EntropyMetric):
    """The Wasserstein-1 distance in nats between the entropies of right and of wrong answers.

    Example:
        >>> probs = torch.tensor([[1.0, 0.0], [0.5, 0.5]])
        >>> round(float(EntropyWasserstein(num_classes=2)(probs, torch.tensor([0, 1]))), 4)  # ln 2
        0.6931
    """

    def compute(self) -> Tensor:
        counts, sums = self._groups()
        # A group's wrong and right answers each stand at their own mean value.
        occupied = counts > 0
        values, order = (sums / counts)[occupied].sort(stable=True)
        is_right, sizes = occupied.nonzero()[order, 0] == 1, counts[occupied][order]
        return wasserstein(values, sizes * is_right, sizes * ~is_right) * math.log(self.num_classes)
