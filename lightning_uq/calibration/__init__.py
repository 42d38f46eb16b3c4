"""Calibration after training: temperature and vector scaling, and conformal prediction sets."""

from lightning_uq.calibration.conformal import PredictionSets, fit_conformal
from lightning_uq.calibration.scaling import Scaling, fit_temperature, fit_vector_scaling

__all__ = ["PredictionSets", "Scaling", "fit_conformal", "fit_temperature", "fit_vector_scaling"]
