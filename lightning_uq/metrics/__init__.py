"""Calibration and error-detection metrics, with fixed-size states that add up across ranks.

All take `num_classes`, and are updated with probabilities `[items, classes]` and targets
`[items]`, where −1 is ignored. An undefined value is NaN.
"""

from lightning_uq.metrics.calibration import AdaptiveCalibrationError, ExpectedCalibrationError
from lightning_uq.metrics.collection import standard_metrics
from lightning_uq.metrics.entropy import EntropyAUROC, EntropyWasserstein
from lightning_uq.metrics.scores import Accuracy, BrierScore, NegativeLogLikelihood

__all__ = [
    "Accuracy",
    "AdaptiveCalibrationError",
    "BrierScore",
    "EntropyAUROC",
    "EntropyWasserstein",
    "ExpectedCalibrationError",
    "NegativeLogLikelihood",
    "standard_metrics",
]
