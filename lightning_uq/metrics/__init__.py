"""Calibration and error-detection metrics, with fixed-size states that add up across ranks.

All take `num_classes`, and are updated with probabilities `[items, classes]` and targets
`[items]`, where −1 is ignored, and optionally a `weight` for each item. An undefined value is NaN.
The dropout significance is a set of functions on samples `[passes, items, classes]`.
"""

from lightning_uq.metrics.calibration import AdaptiveCalibrationError, ExpectedCalibrationError
from lightning_uq.metrics.collection import standard_metrics
from lightning_uq.metrics.dropout import Interval, Significance, interval, significance
from lightning_uq.metrics.entropy import EntropyAUROC, EntropyWasserstein
from lightning_uq.metrics.scores import Accuracy, BrierScore, NegativeLogLikelihood
from lightning_uq.metrics.working_point import (
    EfficiencyBands,
    cut_for_efficiency,
    cut_significance,
    discriminant,
)

__all__ = [
    "Accuracy",
    "AdaptiveCalibrationError",
    "BrierScore",
    "EfficiencyBands",
    "EntropyAUROC",
    "EntropyWasserstein",
    "ExpectedCalibrationError",
    "Interval",
    "NegativeLogLikelihood",
    "Significance",
    "cut_for_efficiency",
    "cut_significance",
    "discriminant",
    "interval",
    "significance",
    "standard_metrics",
]
