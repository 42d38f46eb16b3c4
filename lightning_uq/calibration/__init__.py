"""Calibration after training: scalings, class priors and conformal prediction sets."""

from lightning_uq.calibration.conformal import PredictionSets, fit_conformal
from lightning_uq.calibration.priors import (
    ShareEstimate,
    correct_to_shares,
    estimate_shares,
    fit_prior_scaling,
)
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling, fit_temperature, fit_vector_scaling

__all__ = [
    "PredictionSets",
    "Sample",
    "Scaling",
    "ShareEstimate",
    "correct_to_shares",
    "estimate_shares",
    "fit_conformal",
    "fit_prior_scaling",
    "fit_temperature",
    "fit_vector_scaling",
]
