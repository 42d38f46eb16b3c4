"""The metrics that every run reports."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torchmetrics import MetricCollection

from lightning_uq.metrics.calibration import AdaptiveCalibrationError, ExpectedCalibrationError
from lightning_uq.metrics.entropy import EntropyAUROC, EntropyWasserstein
from lightning_uq.metrics.functional import BINS
from lightning_uq.metrics.scores import Accuracy, BrierScore, ClassScores, NegativeLogLikelihood
from lightning_uq.metrics.weights import SampleSize, checked_weights

METRIC_KEYS = ("accuracy", "auroc", "w1", "ace", "ace_marginal", "ece", "nll", "brier")
# Any metric state stores this many items exactly, so a state of this size gives the same result.
_FEW_ROWS = 2**13


def standard_metrics(
    num_classes: int, bins: int = BINS, *, max_items: int | None = None, **kwargs: Any
) -> MetricCollection:
    """All the metrics of `metrics.json`, under its keys. `kwargs` go to torchmetrics.

    A caller who will add at most `max_items` items can say so, to get smaller states.
    """
    ranked: dict[str, Any] = kwargs | {"max_items": max_items}
    return MetricCollection(
        {
            "accuracy": Accuracy(num_classes, **kwargs),
            "auroc": EntropyAUROC(num_classes, **ranked),
            "w1": EntropyWasserstein(num_classes, **ranked),
            "ace": AdaptiveCalibrationError(num_classes, bins, **ranked),
            "ace_marginal": AdaptiveCalibrationError(num_classes, bins, mode="marginal", **ranked),
            "ece": ExpectedCalibrationError(num_classes, bins, **kwargs),
            "nll": NegativeLogLikelihood(num_classes, **kwargs),
            "brier": BrierScore(num_classes, **kwargs),
        },
        # Grouping merges metrics whose states happen to be equal after the first batch.
        compute_groups=False,
    )


class StandardMetrics:
    """The content of `metrics.json`. `each_class` adds the recall and IoU of each class.

    Full-size metric states take about 130 MB. So it starts with small ones and remembers its
    batches, and replays them into full-size states if the rows turn out to be many.
    """

    def __init__(self, classes: Sequence[str], *, each_class: bool = False) -> None:
        self._classes, self._each_class = classes, each_class
        self._metrics = self._new_metrics(_FEW_ROWS)
        self._first_batches: list[tuple[Any, ...]] = []
        self._rows = self.items = 0
        self._size = SampleSize()

    def update(
        self,
        probs: Tensor,
        label: Tensor,
        predicted: Tensor | None = None,
        weight: Tensor | None = None,
        event: np.ndarray | None = None,
    ) -> None:
        """Add items. `event` serves only to give the effective number of weighted events."""
        if self._rows + len(label) <= _FEW_ROWS:
            batch = probs, label, predicted, weight
            self._first_batches.append(tuple(x if x is None else x.detach().clone() for x in batch))
        elif self._rows <= _FEW_ROWS:
            self._metrics = self._new_metrics(None)
            while self._first_batches:
                self._metrics.update(*self._first_batches.pop(0))
        self._metrics.update(probs, label, predicted, weight)
        self._rows += len(label)
        counted = (label >= 0).cpu().numpy()
        if weight is not None:
            weights = checked_weights(weight, len(label))
            counted &= weights > 0
            self._size.add(weights[counted], None if event is None else event[counted])
        self.items += int(counted.sum())

    def compute(self) -> dict[str, Any]:
        values = self._metrics.compute()
        scores = {name: float(values[name]) for name in (*METRIC_KEYS, *values)}
        return (
            {"items": self.items}
            | self._size.result()
            | {n: None if math.isnan(s) else s for n, s in scores.items()}
        )

    def _new_metrics(self, max_items: int | None) -> MetricCollection:
        # One rank sees all the rows, so there is nothing to wait for from the others.
        metrics = standard_metrics(len(self._classes), max_items=max_items, sync_on_compute=False)
        if self._each_class:
            metrics.add_metrics({"classes": ClassScores(self._classes, sync_on_compute=False)})
        return metrics
