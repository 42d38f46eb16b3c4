"""Accuracy, NLL and the Brier score, and the recall and IoU of each class."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lightning_uq.metrics.base import ProbabilityMetric, ScoredItems
from lightning_uq.metrics.functional import class_scores, negative_log_likelihoods, squared_errors


class _MeanScore(ProbabilityMetric):
    count: Tensor
    total: Tensor

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self._add_sum("count")
        self._add_sum("total")

    @abstractmethod
    def _weighted_scores(self, rows: ScoredItems) -> Tensor: ...

    def _accumulate(self, rows: ScoredItems) -> None:
        self.count += rows.weight.sum()
        self.total += self._weighted_scores(rows).sum()

    def compute(self) -> Tensor:
        return self.total / self.count


class Accuracy(_MeanScore):
    """The share of all items that are classified correctly."""

    higher_is_better = True

    def _weighted_scores(self, rows: ScoredItems) -> Tensor:
        return rows.correct * rows.weight


class NegativeLogLikelihood(_MeanScore):
    """The mean of −ln p(true class), in nats.

    A probability below the smallest normal float32 counts as that, which is 87.3 nats, so one
    underflow does not make the mean infinite.
    """

    higher_is_better = False

    def _weighted_scores(self, rows: ScoredItems) -> Tensor:
        return negative_log_likelihoods(rows.probs, rows.target) * rows.weight


class BrierScore(_MeanScore):
    """The mean squared distance from the one-hot truth, summed over classes: from 0 to 2."""

    higher_is_better = False

    def _weighted_scores(self, rows: ScoredItems) -> Tensor:
        return squared_errors(rows.probs, rows.target) * rows.weight[:, None]


class ClassScores(ProbabilityMetric):
    """`recall_<class>` and `iou_<class>`. Each is NaN where its denominator is 0."""

    confusion: Tensor

    def __init__(self, classes: Sequence[str], **kwargs: Any) -> None:
        super().__init__(len(classes), **kwargs)
        self._classes = classes
        self._add_sum("confusion", len(classes), len(classes))

    def _accumulate(self, rows: ScoredItems) -> None:
        cell = rows.target * self.num_classes + rows.predicted
        self.confusion.view(-1).index_add_(0, cell, rows.weight)

    def compute(self) -> dict[str, Tensor]:
        return class_scores(self.confusion, self._classes)
