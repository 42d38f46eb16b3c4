"""Recall and IoU of each class. Accuracy alone hides the rare ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_uq.metrics.base import ProbabilityMetric, ScoredItems


class ClassScores(ProbabilityMetric):
    """`recall_<class>` and `iou_<class>`. Each is NaN where its denominator is 0."""

    confusion: Tensor

    def __init__(self, classes: Sequence[str], **kwargs: Any) -> None:
        super().__init__(len(classes), **kwargs)
        self._classes = classes
        self._add_sum("confusion", len(classes), len(classes), dtype=torch.int64)

    def _accumulate(self, rows: ScoredItems) -> None:
        cell = rows.target * self.num_classes + rows.predicted
        self.confusion.view(-1).index_add_(0, cell, torch.ones_like(cell))

    def compute(self) -> dict[str, Tensor]:
        confusion = self.confusion.double()
        hits, true, predicted = confusion.diagonal(), confusion.sum(dim=1), confusion.sum(dim=0)
        scores = {"recall": hits / true, "iou": hits / (true + predicted - hits)}
        return {
            f"{kind}_{name}": score
            for kind, values in scores.items()
            for name, score in zip(self._classes, values, strict=True)
        }
