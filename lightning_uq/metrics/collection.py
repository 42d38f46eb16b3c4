"""The metrics that every run reports."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torchmetrics import MetricCollection

from lightning_uq.metrics.calibration import AdaptiveCalibrationError, ExpectedCalibrationError
from lightning_uq.metrics.classwise import ClassScores
from lightning_uq.metrics.entropy import EntropyAUROC, EntropyWasserstein
from lightning_uq.metrics.scores import Accuracy, BrierScore, NegativeLogLikelihood

METRIC_KEYS = ("accuracy", "auroc", "w1", "ace", "ace_marginal", "ece", "nll", "brier")


def standard_metrics(num_classes: int, bins: int = 15, **kwargs: Any) -> MetricCollection:
    """All the metrics of `metrics.json`, under its keys. `kwargs` go to torchmetrics."""
    return MetricCollection(
        {
            "accuracy": Accuracy(num_classes, **kwargs),
            "auroc": EntropyAUROC(num_classes, **kwargs),
            "w1": EntropyWasserstein(num_classes, **kwargs),
            "ace": AdaptiveCalibrationError(num_classes, bins, **kwargs),
            "ace_marginal": AdaptiveCalibrationError(num_classes, bins, mode="marginal", **kwargs),
            "ece": ExpectedCalibrationError(num_classes, bins, **kwargs),
            "nll": NegativeLogLikelihood(num_classes, **kwargs),
            "brier": BrierScore(num_classes, **kwargs),
        },
        # Grouping merges metrics whose states happen to be equal after the first batch.
        compute_groups=False,
    )


class StandardMetrics:
    """The standard metrics as `metrics.json` has them, with `each_class`'s recall and IoU."""

    def __init__(self, classes: Sequence[str], *, each_class: bool = False) -> None:
        # One rank sees all the rows, so there is nothing to wait for from the others.
        self.metrics, self.items = standard_metrics(len(classes), sync_on_compute=False), 0
        if each_class:
            self.metrics.add_metrics({"classes": ClassScores(classes, sync_on_compute=False)})

    def update(self, probs: Tensor, label: Tensor, predicted: Tensor | None = None) -> None:
        self.metrics.update(probs, label, predicted)
        self.items += int((label >= 0).sum())

    def compute(self) -> dict[str, Any]:
        values = self.metrics.compute()
        scores = {name: float(values[name]) for name in (*METRIC_KEYS, *values)}
        return {"items": self.items} | {n: None if math.isnan(s) else s for n, s in scores.items()}
