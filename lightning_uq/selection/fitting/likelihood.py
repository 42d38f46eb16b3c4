"""A selection's binned likelihood: as a pyhf workspace, and fitted here without pyhf."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq, leastsq
from scipy.special import xlogy

from lightning_uq.selection.fitting.budget import MODEL, Budget

SIGNAL_STRENGTH, SIMULATION = "mu", "staterror_selection"

_CHANNEL, _SAMPLES = "selection", ("signal", "background")
_LEAST_YIELD = 1e-9
# The search for an end of the interval gives up this many approximate errors away.
_FARTHEST = 2**10


@dataclass(frozen=True)
class Fit:
    """A fitted signal strength, and its 68% interval from the profile likelihood."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Templates:
    """The expected yields, and the constrained parameters that move them.

    Attributes:
        used: Which of the selection's bins these are. One with no simulated event predicts nothing.
        yields: `[2 (signal, background), bins]`.
        errors: `[2, bins]`, from the finite simulation.
        moves: By parameter `[2 (+1σ, −1σ), 2, bins]`, the change of `yields`.
    """

    used: np.ndarray
    yields: np.ndarray
    errors: np.ndarray
    moves: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, budget: Budget) -> Self:
        yields = budget.yields.reshape(2, -1)
        used = yields.sum(axis=0) > 0
        # A covariance is one parameter for each eigenvector.
        _, sizes, directions = np.linalg.svd(budget.members, full_matrices=False)
        steps = (sizes[:, None] * directions)[sizes > 1e-9 * yields.sum()]
        steps = steps / np.sqrt(max(len(budget.members) - 1, 1))
        moves = budget.moves | {f"{MODEL}_{n}": np.array([s, -s]) for n, s in enumerate(steps)}
        return cls(
            used,
            yields[:, used],
            np.sqrt(budget.statistical.diagonal()).reshape(2, -1)[:, used],
            {
                n: np.maximum(each.reshape(2, 2, -1), -yields)[..., used]
                for n, each in moves.items()
            },
        )

    @property
    def has_signal(self) -> bool:
        return bool(self.yields[0].any())

    def only(self, *, simulation: bool) -> Self:
        """Return these without the model's and the detector's parameters."""
        return replace(self, moves={}, errors=self.errors if simulation else 0 * self.errors)

    def workspace(self, observed: np.ndarray) -> dict[str, Any]:
        """Return the workspace in pyhf's schema 1.0.0, with counts for each of the used bins."""
        samples = []
        for row, name in enumerate(_SAMPLES):
            nominal = self.yields[row]
            modifiers = [_modifier(SIMULATION, "staterror", self.errors[row].tolist())]
            for parameter, moves in self.moves.items():
                up, down = (nominal + moves[:, row]).tolist()
                modifiers.append(_modifier(parameter, "histosys", {"hi_data": up, "lo_data": down}))
            if name == "signal":
                modifiers.append(_modifier(SIGNAL_STRENGTH, "normfactor", None))
            samples.append({"name": name, "data": nominal.tolist(), "modifiers": modifiers})
        # pyhf's own upper bound is 10, where a fit to a large excess would stop without a word.
        most = max(10.0, 10 * float(observed.sum() / self.yields[0].sum()))
        bounds = {"name": SIGNAL_STRENGTH, "bounds": [[0, most]], "inits": [1]}
        measurement = {"poi": SIGNAL_STRENGTH, "parameters": [bounds]}
        return {
            "channels": [{"name": _CHANNEL, "samples": samples}],
            "observations": [{"name": _CHANNEL, "data": observed.tolist()}],
            "measurements": [{"name": "signal_strength", "config": measurement}],
            "version": "1.0.0",
        }

    def fit(self, observed: np.ndarray) -> Fit:
        """Fit the workspace's likelihood to counts in the used bins. The strength is 0 or more."""
        return _Profile(self, observed).fit()


def _modifier(name: str, kind: str, data: Any) -> dict[str, Any]:
    return {"name": name, "type": kind, "data": data}


class _Profile:
    """Twice the negative log-likelihood, as a sum of squares: the bins' deviances, and the pulls.

    The parameters are the pulls of `moves`, and then one for each bin's simulation error.
    """

    def __init__(self, templates: Templates, observed: np.ndarray) -> None:
        self._yields, self._observed = templates.yields, observed
        moves = [each for each in templates.moves.values() if each.any()]
        up, down = np.reshape(moves, (len(moves), 2, *self._yields.shape)).swapaxes(0, 1)
        self._odd, self._even = (up - down) / 2, (up + down) / 2
        self._relative = np.linalg.norm(templates.errors, axis=0) / self._yields.sum(axis=0)
        self._best = np.zeros(len(moves) + len(observed))
        self._point: tuple[bytes, float] | None = None

    def fit(self) -> Fit:
        signal, background = self._yields.sum(axis=1)
        guess = max(self._observed.sum() - background, 1) / signal
        # The square keeps the strength from turning negative.
        found = leastsq(
            lambda x: self._residuals(x[1:], x[0] ** 2),
            np.r_[np.sqrt(guess), self._best],
            Dfun=self._full_jacobian,
            full_output=True,
        )[0]
        value, self._best = float(found[0] ** 2), found[1:]
        least = float(np.square(self._residuals(self._best, value)).sum())
        step = np.sqrt(self._observed.sum() + 1) / signal

        @cache
        def sigmas(strength: float) -> float:
            return math.sqrt(max(self._minimum(strength) - least, 0)) if strength != value else 0

        ends = []
        # A step gives the curvature, and so a bracket that is already close.
        width = step / max(sigmas(value + step), 1 / _FARTHEST)
        for sign in (-1, 1):
            inner, outer = value, max(value + sign * width, 0)
            while outer and sigmas(outer) < 1 and outer < value + _FARTHEST * width:
                growth = 1.1 / max(sigmas(outer), 0.25)
                inner, outer = outer, max(value + growth * (outer - value), 0)
            if sigmas(outer) < 1:
                ends.append(math.inf if outer else 0.0)
            else:
                ends.append(brentq(lambda x: sigmas(x) - 1, inner, outer, xtol=2e-3 * width))
        return Fit(value, *ends)

    def _minimum(self, strength: float) -> float:
        if not len(self._odd) and not self._relative.any():
            return float(np.square(self._residuals(self._best, strength)).sum())
        options = {"Dfun": self._jacobian, "full_output": True, "ftol": 1e-5}
        found = leastsq(self._residuals, self._best, (strength,), **options)
        return float(np.square(found[2]["fvec"]).sum())

    def _expected(self, pulls: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bins' expectations, and their derivatives by the strength and each pull."""
        # The minimiser asks for residuals and then for derivatives at the same point.
        if (point := (pulls.tobytes(), strength)) != self._point:
            self._point, self._at_point = point, self._evaluate(pulls, strength)
        return self._at_point

    def _evaluate(self, pulls: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
        alpha, gamma = pulls[: len(self._odd)], 1 + pulls[len(self._odd) :] * self._relative
        # pyhf's code4p: linear beyond ±1σ, and a polynomial that joins the two sides smoothly.
        x = alpha.clip(-1, 1)
        bend = np.where(abs(alpha) < 1, x**2 * (15 - 10 * x**2 + 3 * x**4) / 8, abs(alpha))
        slope = x * (30 - 40 * x**2 + 18 * x**4) / 8
        yields = self._yields + (self._odd.T @ alpha + self._even.T @ bend).T
        factors = np.array([strength, 1])
        by_alpha = factors @ (self._odd + self._even * slope[:, None, None]) * gamma
        by_gamma = np.diag(factors @ yields * self._relative)
        expected = np.maximum(factors @ yields * gamma, _LEAST_YIELD)
        return expected, np.vstack([yields[0] * gamma, by_alpha, by_gamma]).T

    def _deviances(self, expected: np.ndarray) -> np.ndarray:
        counts = self._observed
        deviance = 2 * (expected - counts + xlogy(counts, counts / expected))
        return np.sign(expected - counts) * np.sqrt(deviance.clip(min=0))

    def _residuals(self, pulls: np.ndarray, strength: float) -> np.ndarray:
        return np.concatenate([self._deviances(self._expected(pulls, strength)[0]), pulls])

    def _derivatives(self, pulls: np.ndarray, strength: float) -> np.ndarray:
        expected, derivatives = self._expected(pulls, strength)
        deviances, slope = self._deviances(expected), 1 / np.sqrt(expected)
        np.divide(1 - self._observed / expected, deviances, out=slope, where=abs(deviances) > 1e-4)
        return np.vstack([slope[:, None] * derivatives, np.eye(len(pulls), len(pulls) + 1, 1)])

    def _jacobian(self, pulls: np.ndarray, strength: float) -> np.ndarray:
        return self._derivatives(pulls, strength)[:, 1:]

    def _full_jacobian(self, values: np.ndarray) -> np.ndarray:
        derivatives = self._derivatives(values[1:], values[0] ** 2)
        derivatives[:, 0] *= 2 * values[0]
        return derivatives
