"""Metrics that are a mean over items."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from lightning_uq.metrics.base import ProbabilityMetric, ScoredItems


class _MeanScore(ProbabilityMetric):
    count: Tensor
    total: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self._add_sum("count", dtype=torch.int64)
        self._add_sum("total")

    @abstractmethod
    def _score(self, rows: ScoredItems) -> Tensor: ...

    def _accumulate(self, rows: ScoredItems) -> None:
        self.count += len(rows.target)
        self.total += self._score(rows).sum()

    def compute(self) -> Tensor:
        return self.total / self.count


class Accuracy(_MeanScore):
    """The share of all items that are classified rightly."""

    higher_is_better = True

    def _score(self, rows: ScoredItems) -> Tensor:
        return rows.correct


class NegativeLogLikelihood(_MeanScore):
    """The mean of −ln p(true class), in nats.

    A probability below the smallest normal float32 counts as that, which is 87.3 nats, so one
    underflow does not make the mean infinite.
    """

    higher_is_better = False

    def _score(self, rows: ScoredItems) -> Tensor:
        likelihood = rows.probs.gather(1, rows.target[:, None])
        return -likelihood.clamp(min=torch.finfo(torch.float32).tiny).log()


class BrierScore(_MeanScore):
    """The mean squared distance from the one-hot truth, summed over classes: from 0 to 2."""

    higher_is_better = False

    def _score(self, rows: ScoredItems) -> Tensor:
        return (rows.probs - torch.nn.functional.one_hot(rows.target, self.num_classes)).square()
