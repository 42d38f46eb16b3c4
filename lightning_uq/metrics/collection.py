"""The metrics that every run reports."""

from torchmetrics import MetricCollection

from lightning_uq.metrics.calibration import AdaptiveCalibrationError, ExpectedCalibrationError
from lightning_uq.metrics.entropy import EntropyAUROC, EntropyWasserstein
from lightning_uq.metrics.scores import Accuracy, BrierScore, NegativeLogLikelihood

METRIC_KEYS = ("accuracy", "auroc", "w1", "ace", "ace_marginal", "ece", "nll", "brier")


def standard_metrics(num_classes: int, bins: int = 15) -> MetricCollection:
    """All the metrics of `metrics.json`, under its keys."""
    return MetricCollection(
        {
            "accuracy": Accuracy(num_classes),
            "auroc": EntropyAUROC(num_classes),
            "w1": EntropyWasserstein(num_classes),
            "ace": AdaptiveCalibrationError(num_classes, bins),
            "ace_marginal": AdaptiveCalibrationError(num_classes, bins, mode="marginal"),
            "ece": ExpectedCalibrationError(num_classes, bins),
            "nll": NegativeLogLikelihood(num_classes),
            "brier": BrierScore(num_classes),
        },
        # Grouping merges metrics whose states happen to be equal after the first batch.
        compute_groups=False,
    )
