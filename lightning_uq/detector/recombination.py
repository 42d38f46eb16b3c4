"""The share of ionisation electrons that escape recombination, and its inverse for calibration."""

import numpy as np

from lightning_uq.detector.preset import Preset

MEV_PER_ELECTRON = 23.6e-6
# No particle ionises less, and the box model falls to 0 not far below. LArSoft has this floor too.
LEAST_DEDX = 1.0
# The calibration takes no track for denser than a stopping proton, so recoiling nuclei read low.
MOST_CALIBRATED_DEDX = 50.0
# Each model's a and b in larnd-sim, for asking what happens if the other model is the true one.
STANDARD_PARAMETERS = {"box": (0.93, 0.207), "birks": (0.8, 0.0486)}


def survival(preset: Preset, dedx: np.ndarray) -> np.ndarray:
    """Return the recombination factor R at each dE/dx, which is in MeV/cm."""
    xi = preset.quenching() * dedx
    if preset.recombination_model == "box":
        return np.log(preset.recombination_a + xi) / xi
    return preset.recombination_a / (1 + xi)


def calibration_survival(preset: Preset, visible_dedx: np.ndarray) -> np.ndarray:
    """Return the R that a calibration assumes, where it sees R × dE/dx."""
    limits = np.array([LEAST_DEDX, MOST_CALIBRATED_DEDX])
    visible = visible_dedx.clip(*(limits * survival(preset, limits)))
    a, b = preset.recombination_a, preset.quenching()
    if preset.recombination_model == "box":
        return b * visible / (np.exp(b * visible) - a)
    return a - b * visible
