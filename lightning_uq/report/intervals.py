"""Intervals from the resampled events, and which differences they support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from lightning_uq.report.comparison import Entry
from lightning_uq.report.quantities import quantity
from lightning_uq.results.calibration_error import (
    CALIBRATION_ERRORS,
    CalibrationError,
    difference_interval,
    differences_if_equal,
)

FEWEST_EVENTS = 10
# The chance that a table marks anything, when there is nothing to find.
FALSE_ALARMS = 0.05

_QUANTILES = (0.15866, 0.5, 0.84134)
_LEAST_DEFINED = 0.9
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. What is undefined is NaN.

    Attributes:
        low: With `high`, the 68% interval from resampling the test events.
        spread: The sample standard deviation over seeds.
        is_biased: Whether the value has a bias that the interval allows for, so that it may lie
            outside the interval.
    """

    value: float
    low: float = math.nan
    high: float = math.nan
    spread: float = math.nan
    is_biased: bool = False


@dataclass(frozen=True)
class Difference(Estimate):
    """One entry minus another.

    Attributes:
        error: The standard errors from the test events and from the seeds, in quadrature.
        sign: 1 or −1 if the true difference is shown to have that sign, and otherwise 0.
        has_seeds: Whether both have several runs. Only then can a verdict be about the methods.
        chance_low: With `chance_high`, the range of values that give a `sign` of 0.
    """

    error: float = math.nan
    sign: int = 0
    has_seeds: bool = False
    chance_low: float = math.nan
    chance_high: float = math.nan

    @property
    def is_tested(self) -> bool:
        return not math.isnan(self.chance_high)

    @property
    def is_clear(self) -> bool:
        """Whether the methods differ."""
        return self.networks_differ and self.has_seeds

    @property
    def networks_differ(self) -> bool:
        """Whether these trained networks differ, which two seeds of one method may do."""
        return self.sign != 0


def estimate(entry: Entry, metric: str) -> Estimate:
    values = entry.values(metric)
    value = float(values.mean())
    spread = float(values.std(ddof=1)) if len(values) > 1 else math.nan
    if metric in CALIBRATION_ERRORS:
        found = calibration_error(entry, metric)
        low, high = found.interval if found else (math.nan, math.nan)
        return Estimate(value, low, high, spread, is_biased=True)
    below, above = _interval_offsets(_deviations(entry, metric))
    highest = 1 if quantity(metric).unit != "nats" and metric != "brier" else math.inf
    low, high = np.clip([value + below, value + above], 0, highest).tolist()
    return Estimate(value, low, high, spread)


@lru_cache(maxsize=128)
def calibration_error(entry: Entry, metric: str) -> CalibrationError | None:
    """None with too few events, with no mistake to resample, or if early runs lack the bins."""
    if not entry.has("calibration_bins") or entry.mean("independent_groups") < FEWEST_EVENTS:
        return None
    if (entry.values("accuracy") == 1).any():
        return None
    return CalibrationError([run.summary["calibration_bins"][metric] for run in entry.runs])


def is_miscalibrated(entry: Entry, metric: str, comparisons: int = 1) -> bool:
    """Whether the error is more than a calibrated model shows, as one of so many tests."""
    found = calibration_error(entry, metric)
    return found is not None and found.p_value < FALSE_ALARMS / comparisons


def difference(entry: Entry, other: Entry, metric: str, comparisons: int = 1) -> Difference:
    """`entry` minus `other`, on the same resamples, so that their shared noise cancels.

    Args:
        comparisons: How many differences are looked at together. They share `FALSE_ALARMS`.
    """
    ours, theirs = entry.values(metric), other.values(metric)
    value, is_biased = float(ours.mean() - theirs.mean()), metric in CALIBRATION_ERRORS
    if is_biased:
        first, second = calibration_error(entry, metric), calibration_error(other, metric)
        if not (first and second):
            return Difference(value, is_biased=True)
        low, high = difference_interval(first, second)
        # Equally calibrated models show different errors if their floors differ.
        if_equal = differences_if_equal(first, second)
        gaps, errors = (
            first.measured - second.measured - if_equal.mean(axis=1),
            if_equal.std(axis=1),
        )
    else:
        deviations = _deviations(entry, metric) - _deviations(other, metric)
        low, high = (value + offset for offset in _interval_offsets(deviations))
        if math.isnan(low):
            return Difference(value)
        gaps, errors = np.array([value]), np.nanstd(deviations, keepdims=True)

    is_paired = np.array_equal(entry.values("seed"), other.values("seed"))
    seed_error, seed_freedom = _seed_error([ours - theirs] if is_paired else [ours, theirs])
    # Each error is widened by its own Student's t, since a few seeds can agree by chance.
    level = 1 - FALSE_ALARMS / comparisons / 2
    widening = stdtrit([entry.mean("independent_groups") - 1, seed_freedom], level)
    needed = np.hypot(widening[0] * errors, widening[1] * seed_error) + _ROUNDING
    return Difference(
        value,
        low,
        high,
        is_biased=is_biased,
        error=math.hypot(errors.max(), seed_error),
        sign=int((gaps > needed).all()) - int((gaps < -needed).all()),
        has_seeds=min(len(ours), len(theirs)) > 1,
        chance_low=float((value - gaps - needed).min()),
        chance_high=float((value - gaps + needed).max()),
    )


def leader(entries: Sequence[Entry], metric: str) -> Entry | None:
    """The entry with the best value, if all have one."""
    scores = np.array([quantity(metric).sense * each.values(metric).mean() for each in entries])
    return None if np.isnan(scores).any() else entries[int(scores.argmax())]


def rivals(entries: Sequence[Entry], best: Entry, metric: str, metrics: int = 1) -> list[Entry]:
    """The entries that `best` is not shown to beat, where so many `metrics` are ranked together.

    The number of entries needs no allowance, since a winner has to beat them all.
    """
    others, sense = (each for each in entries if each is not best), quantity(metric).sense
    return [each for each in others if difference(best, each, metric, metrics).sign != sense]


def winner(entries: Sequence[Entry], metric: str, metrics: int = 1) -> Entry | None:
    """The entry whose networks beat those of every other. See also `have_seeds`."""
    best = leader(entries, metric) if len(entries) > 1 else None
    return best if best and not rivals(entries, best, metric, metrics) else None


def have_seeds(entries: Sequence[Entry]) -> bool:
    """Whether a verdict on these entries is about methods, and not only about these networks."""
    return all(len(each.runs) > 1 for each in entries)


def _seed_error(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """The standard error of a sum of means, and Welch's degrees of freedom."""
    several = [each for each in samples if len(each) > 1]
    variances = np.array([each.var(ddof=1) / len(each) for each in several])
    if not variances.any():
        return 0, 1
    shares, freedom = variances / variances.sum(), np.array([len(each) - 1 for each in several])
    return math.sqrt(variances.sum()), 1 / float(np.sum(shares**2 / freedom))


def _deviations(entry: Entry, metric: str) -> np.ndarray:
    deviations = entry.mean("deviations", metric)
    has_enough = entry.mean("independent_groups") >= FEWEST_EVENTS
    return deviations if has_enough else np.full_like(deviations, np.nan)


def _interval_offsets(deviations: np.ndarray) -> tuple[float, float]:
    """How far the interval goes below and above the value, from the median of the resamples.

    With no mistake to resample it would have no width, which is not to be believed.
    """
    defined = deviations[np.isfinite(deviations)]
    if len(defined) < _LEAST_DEFINED * len(deviations):
        return math.nan, math.nan
    low, middle, high = np.quantile(defined, _QUANTILES).tolist()
    return (low - middle, high - middle) if high - low > _ROUNDING else (math.nan, math.nan)
