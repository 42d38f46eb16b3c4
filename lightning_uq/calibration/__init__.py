"""Calibration after training: scalings, class priors, conformal prediction sets and novelty."""

from lightning_uq.calibration.conformal import PredictionSets, fit_conformal
from lightning_uq.calibration.novelty import Novelty, fit_novelty
from lightning_uq.calibration.priors import (
    ShareEstimate,
    correct_to_shares,
    estimate_shares,
    fit_prior_scaling,
)
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling, fit_temperature, fit_vector_scaling

__all__ = [
    "Novelty",
    "PredictionSets",
    "Sample",
    "Scaling",
    "ShareEstimate",
    "correct_to_shares",
    "estimate_shares",
    "fit_conformal",
    "fit_novelty",
    "fit_prior_scaling",
    "fit_temperature",
    "fit_vector_scaling",
]
