"""The floor, the interval and the tests of a calibration error, which is a biased estimate.

ACE and ECE add up |observed − stated| over bins. Noise only adds to that sum, so a calibrated
model shows an error too, and plain resampling never reaches 0. Here the measurement is simulated
for each true error in turn, with the noise of the resampled events, and compared with what was
measured.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

CALIBRATION_ERRORS = ("ace", "ace_marginal", "ece")

# The noise and the shape are themselves estimates. So a belt of 70% covers 68% in simulations.
_LEVEL = 0.70
_TRUE_ERRORS_TRIED = 40
# The noise is stored as whole numbers, with this many to a standard deviation, to save room.
_STEPS = 32
# A bin's own design effect counts for half once it has this many independent mistakes.
_PRIOR_MISTAKES = 5
_TINY, _NO_SCATTER = 1e-30, 1e-6


def bin_record(
    counts: np.ndarray, hits: np.ndarray, sums: np.ndarray, unevenness: float = 0
) -> dict[str, np.ndarray]:
    """What a run stores of one calibration error.

    Args:
        counts: `[1 + resamples, curves, bins]`, the items of the test set and then of each
            resample. `hits` and the `sums` of the stated probabilities have the same shape.
        unevenness: The share of the events that their unequal weights cost, from 0 to 1.
    """
    total = counts.sum(axis=(1, 2), keepdims=True)
    excess = (hits - sums) * total[0] / total.clip(min=_TINY)
    # The excess also moves because a miscalibrated bin gains or loses items. A calibrated model
    # would not show that part, so it is kept apart from the scatter of the hits themselves.
    scatter = _unexplained(hits[1:] - sums[1:], counts[1:], sums[1:])
    if unevenness:
        # Where a few heavy events fill a bin, that fit also takes their own scatter. Give it back.
        whole = _unexplained(hits[1:] - sums[1:])
        scatter += np.sqrt(unevenness) * (whole - scatter)
    from_gaps = (np.sign(excess[0]) * (excess[1:] - scatter)).sum(axis=(1, 2))
    error = scatter.std(axis=0)
    # A bin that is all right or all wrong shows no scatter, though a calibrated model's would.
    normal = np.random.default_rng(0).normal(size=scatter.shape)
    noise = np.where(error > _NO_SCATTER, scatter / error.clip(min=_TINY), normal)
    return {
        "items": counts[0],
        "expected": sums[0],
        "excess": excess[0],
        "error": error,
        "noise": np.rint(_STEPS * noise).astype(int),
        "from_gaps": from_gaps - from_gaps.mean(),
    }


def _unexplained(values: np.ndarray, *regressors: np.ndarray) -> np.ndarray:
    """Return the residuals of a linear fit over the resamples, in each bin."""
    basis: list[np.ndarray] = []
    for column in (np.ones_like(values), *regressors, values):
        for axis in basis:
            column = column - axis * (axis * column).sum(axis=0)
        norm = np.linalg.norm(column, axis=0)
        basis.append(np.where(norm > _NO_SCATTER, column / norm.clip(min=_TINY), 0))
    return column


class CalibrationError:
    """The mean calibration error of some runs on the same test events, from their `bin_record`s."""

    def __init__(self, records: Sequence[Mapping[str, Any]]) -> None:
        items, expected, excess, error, noise = (
            np.concatenate([np.asarray(each[name], float) for each in records], axis=-2)
            for name in ("items", "expected", "excess", "error", "noise")
        )
        self._items, self._expected, self._total = items, expected, items.sum()
        self._noise = noise / _STEPS
        self.measured = float(np.abs(excess).sum() / self._total)

        self._from_gaps = np.sum([each["from_gaps"] for each in records], axis=0) / self._total

        # How many times the binomial variance a bin shows, since an event's items move together.
        binomial = self._binomial_variance(excess)
        variance = np.square(error)
        # A class that never occurs shows no clustering, and takes that of the other classes.
        pooled = (variance.sum() + 1) / (binomial.sum() + 1)
        overall = ((variance.sum(axis=1) + pooled) / (binomial.sum(axis=1) + 1))[:, None]
        prior = _PRIOR_MISTAKES * overall.clip(min=1)
        self._design_effect = (variance + prior * overall) / (binomial + prior)

        self._noise_level = max(float(error.sum() / self._total), _TINY)

        # How the true error is shared among the bins, which noise would make look too uneven.
        larger = np.maximum(binomial, self._binomial_variance(np.zeros_like(excess)))
        scale = np.sqrt(self._design_effect * larger)
        self._shape = _smoothed(_smoothed(excess, scale), scale)
        self._shape *= self._total / max(np.abs(self._shape).sum(), _TINY)

    def simulate(self, true_error: float) -> np.ndarray:
        """What each resample would measure, if this were the true error."""
        excess = true_error * self._shape
        error = np.sqrt(self._design_effect * self._binomial_variance(excess))
        shown = np.abs(excess + error * self._noise).sum(axis=(1, 2)) / self._total
        return shown + self._from_gaps * true_error / max(self.measured, self._noise_level)

    @cached_property
    def floor(self) -> float:
        """The mean error that a calibrated model with these probabilities would show."""
        return float(self.simulate(0).mean())

    @cached_property
    def p_value(self) -> float:
        """The chance that a calibrated model shows this much or more.

        The resamples are too few to count a far tail, so it is that of a log-normal fitted to them.
        """
        logs = np.log(self.simulate(0).clip(min=_TINY))
        return float(ndtr((logs.mean() - np.log(max(self.measured, _TINY))) / (logs.std() + _TINY)))

    @cached_property
    def corrected(self) -> float:
        """The true error that would, on average, show the measured one. It is 0 below the floor."""
        tried, shown = self._belt
        return float(np.interp(self.measured, np.maximum.accumulate(shown.mean(axis=1)), tried))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 68% interval of the true error, in the ordering of Feldman and Cousins (1998)."""
        tried, shown = self._belt
        means = shown.mean(axis=1, keepdims=True)
        lowest = min(self.floor, means.min())

        def distance(x: Any) -> np.ndarray:
            """The root of the Gaussian log-likelihood ratio against the best true error."""
            return np.sqrt(np.square(x - means) - np.square(np.minimum(x - lowest, 0)) + _TINY)

        margin = np.quantile(distance(shown), _LEVEL, axis=1) - distance(self.measured)[:, 0]
        if not len(accepted := np.flatnonzero(margin >= 0)):
            return self.corrected, self.corrected

        def edge(inside: int, outside: int) -> float:
            if outside not in range(len(tried)):
                return float(tried[inside])
            return float(np.interp(0, margin[[outside, inside]], tried[[outside, inside]]))

        # Underconfidence lowers the noise, and may fit a very low measurement better than 0.
        # But what lies below the floor is no evidence of an error.
        low = 0.0 if self.measured <= self.floor else edge(accepted[0], accepted[0] - 1)
        return low, edge(accepted[-1], accepted[-1] + 1)

    @cached_property
    def _belt(self) -> tuple[np.ndarray, np.ndarray]:
        """True errors about the measured one, and `[errors, resamples]` of what they would show."""
        shown = self.simulate(self.measured)
        reach = 3 * shown.std()
        low = max(self.measured - max(self.floor, shown.mean() - self.measured) - reach, 0)
        tried = np.linspace(low, max(self.measured, self.floor) + reach, _TRUE_ERRORS_TRIED)
        return tried, np.array([self.simulate(each) for each in tried])

    def _binomial_variance(self, excess: np.ndarray) -> np.ndarray:
        hits = (self._expected + excess).clip(0, self._items)
        return hits * (1 - hits / self._items.clip(min=_TINY))


def difference_interval(first: CalibrationError, second: CalibrationError) -> tuple[float, float]:
    """The 68% interval of one true error minus another, joined from their own two intervals."""
    shown = np.array([each.simulate(each.corrected) for each in (first, second)])
    correlation = np.cov(shown, bias=True)[0, 1] / (shown.std(axis=1).prod() + _TINY)

    def reach(ours: float, theirs: float) -> float:
        a, b = abs(ours - first.corrected), abs(theirs - second.corrected)
        return float(np.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0)))

    (low, high), (other_low, other_high) = first.interval, second.interval
    centre = first.corrected - second.corrected
    return centre - reach(low, other_high), centre + reach(high, other_low)


def differences_if_equal(first: CalibrationError, second: CalibrationError) -> np.ndarray:
    """`[cases, resamples]`: the measured difference, for each true error that both could share."""
    ends = [*first.interval, *second.interval]
    shared = np.linspace(min(ends), max(ends), 5)
    return np.array([first.simulate(each) - second.simulate(each) for each in shared])


def _smoothed(excess: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Average each bin's pull with its neighbours', since a true miscalibration is smooth."""
    pulls = np.pad((excess / error.clip(min=_TINY)).clip(-1e3, 1e3), [(0, 0), (1, 1)], "edge")
    # A bin keeps what it has beyond its noise, so a real peak stays where it is.
    shift = (pulls[:, :-2] + pulls[:, 2:] - 2 * pulls[:, 1:-1]) / 3
    return excess + shift.clip(-1, 1) * error
