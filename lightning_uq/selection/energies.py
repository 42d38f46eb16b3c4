"""Kinetic energies: from a track's range in argon, with conformal intervals and turn-on curves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Self

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import isotonic_regression

from lightning_uq.calibration.conformal import conformal_threshold

TRACK_MASSES = {"muon": 105.6584, "pion": 139.5704, "proton": 938.2721, "kaon": 493.677}

# Liquid argon, from the Particle Data Group: g/cm³, Z/A, and the mean excitation energy in MeV.
_DENSITY, _Z_OVER_A, _EXCITATION = 1.396, 18 / 39.948, 188e-6
# Sternheimer's parameters of its density effect.
_A, _K, _X0, _X1, _C = 0.19559, 3.0, 0.2, 3.0, 5.2146
_BETHE_CONSTANT, _ELECTRON_MASS = 0.307075, 0.510999
_SMALLEST_MEV = 1e-3


def range_energy(length: np.ndarray, name: str) -> np.ndarray:
    """Return the kinetic energy in MeV at which a particle has this mean range in cm."""
    log_range, log_energy = _range_table(TRACK_MASSES[name])
    return np.exp(np.interp(np.log(np.maximum(length, 1e-9)), log_range, log_energy))


@cache
def _range_table(mass: float) -> tuple[np.ndarray, np.ndarray]:
    """Integrate Bethe's formula, from the lowest speed at which it holds."""
    energy = mass * np.geomspace(1e-3, 1e3, 2000)
    gamma, ratio = 1 + energy / mass, _ELECTRON_MASS / mass
    beta2, beta_gamma2 = 1 - gamma**-2, gamma**2 - 1
    largest_transfer = 2 * _ELECTRON_MASS * beta_gamma2 / (1 + 2 * gamma * ratio + ratio**2)
    x = np.log10(beta_gamma2) / 2
    density_effect = np.where(x < _X0, 0, math.log(100) * x - _C + _A * (_X1 - x).clip(0) ** _K)
    logarithm = np.log(2 * _ELECTRON_MASS * beta_gamma2 * largest_transfer / _EXCITATION**2)
    loss = (logarithm / 2 - beta2 - density_effect / 2) / beta2
    loss *= _BETHE_CONSTANT * _Z_OVER_A * _DENSITY
    ranges = energy[0] / loss[0] + cumulative_trapezoid(1 / loss, energy, initial=0)
    return np.log(ranges), np.log(energy)


@dataclass(frozen=True, eq=False)
class EnergyIntervals:
    """Split conformal intervals for the true energy, by class and containment.

    For a contained particle they bound ln(true / reconstructed). For one that exits they bound
    the difference, since what it takes along does not grow with what it left.

    Attributes:
        level: The share of an event's primaries of one kind that they hold, on average.
        limits: `[classes, 2 (exits, contained), 2 (low, high)]`, infinite if events are too few.
    """

    level: float
    limits: np.ndarray

    @classmethod
    def fit(
        cls,
        level: float,
        classes: int,
        *,
        label: np.ndarray,
        contained: np.ndarray,
        energy: np.ndarray,
        true_energy: np.ndarray,
        event: np.ndarray,
        weight: np.ndarray,
    ) -> Self:
        """Fit on held-out particles. `energy` is the one reconstructed for the true class."""
        ratio = true_energy.clip(_SMALLEST_MEV) / energy.clip(_SMALLEST_MEV)
        residual = np.where(contained, np.log(ratio), true_energy - energy)
        limits = np.zeros((classes, 2, 2))
        for kind, is_contained in np.ndindex(classes, 2):
            rows = (label == kind) & (contained == is_contained)
            _, place, sizes = np.unique(event[rows], return_inverse=True, return_counts=True)
            shares = weight[rows] / (weight[rows].max(initial=0) or 1) / sizes[place]
            for side, sign in enumerate((-1, 1)):
                found = conformal_threshold(sign * residual[rows], shares, (1 + level) / 2)
                limits[kind, is_contained, side] = sign * (math.inf if found is None else found)
        return cls(level, limits)

    def __call__(self, label: np.ndarray, contained: np.ndarray, energy: np.ndarray) -> np.ndarray:
        """Return `[particles, 2]`: the lowest and highest energy, if each is of class `label`."""
        limits, energy = self.limits[label, contained.astype(int)], energy[:, None]
        factors = np.exp(np.where(contained[:, None], limits, 0))
        scaled = energy.clip(_SMALLEST_MEV) * factors
        return np.where(contained[:, None], scaled, energy + limits).clip(min=0)


@dataclass(frozen=True, eq=False)
class TurnOn:
    """The probability that a particle's true energy is over a threshold, from its measured one.

    A track that exits or interacts has more energy than its range shows, so a sharp cut would be
    sure of wrong answers.

    Attributes:
        curves: By class and containment, energies and the probabilities there. Where there is
            none, the cut is sharp.
    """

    curves: Mapping[tuple[int, bool], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        thresholds: np.ndarray,
        *,
        label: np.ndarray,
        contained: np.ndarray,
        energy: np.ndarray,
        true_energy: np.ndarray,
        weight: np.ndarray,
    ) -> Self:
        """Fit rising curves to held-out particles, by isotonic regression."""
        curves = {}
        for kind, is_contained in product(np.flatnonzero(thresholds).tolist(), (False, True)):
            rows, limit = (label == kind) & (contained == is_contained), thresholds[kind]
            rows &= weight > 0
            if not rows.any():
                continue
            # Three more particles, which obey the sharp cut, decide where no other says anything.
            x = np.r_[0, np.nextafter(limit, 0), limit, energy[rows]]
            is_over = np.r_[0, 0, 1, true_energy[rows] >= limit]
            weights = np.r_[1, 1, 1, weight[rows] / weight[rows].mean()]
            x, place = np.unique(x, return_inverse=True)
            totals = np.bincount(place, weights)
            shares = np.bincount(place, weights * is_over) / totals
            curves[kind, is_contained] = x, isotonic_regression(shares, weights=totals).x.clip(0, 1)
        return cls(curves)

    def __call__(
        self, energy: np.ndarray, contained: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        """Map energies `[particles, classes]` to probabilities. An unknown energy gives 0."""
        over = (energy >= thresholds).astype(float)
        for (kind, is_contained), curve in self.curves.items():
            rows = (contained == is_contained) & np.isfinite(energy[:, kind])
            over[rows, kind] = np.interp(energy[rows, kind], *curve)
        return over
