"""Intervals from the resampled events, and which differences they support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from lightning_uq.report.comparison import Entry
from lightning_uq.report.quantities import quantity

FEWEST_EVENTS = 10
# Among seven methods and four metrics, one standard error would often be passed by chance.
CLEAR_SIGMAS = 2

_QUANTILES = (0.15866, 0.5, 0.84134)
_LEAST_DEFINED = 0.9
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. What is undefined is NaN.

    Attributes:
        low: With `high`, the 68% interval from resampling the test events.
        spread: The sample standard deviation over seeds.
    """

    value: float
    low: float = math.nan
    high: float = math.nan
    spread: float = math.nan


@dataclass(frozen=True)
class Difference(Estimate):
    """One entry minus another. `error` adds the resampling and seed errors in quadrature."""

    error: float = math.nan

    @property
    def is_clear(self) -> bool:
        return abs(self.value) > CLEAR_SIGMAS * self.error


def estimate(entry: Entry, metric: str) -> Estimate:
    values = entry.values(metric)
    below, above = _interval_offsets(_deviations(entry, metric))
    highest = 1 if quantity(metric).unit != "nats" and metric != "brier" else math.inf
    low, high = np.clip(values.mean() + np.array([below, above]), 0, highest)
    spread = values.std(ddof=1) if len(values) > 1 else math.nan
    return Estimate(*map(float, (values.mean(), low, high, spread)))


def difference(entry: Entry, other: Entry, metric: str) -> Difference:
    """`entry` minus `other`, on the same resamples, so that their shared noise cancels."""
    ours, theirs = entry.values(metric), other.values(metric)
    value = float(ours.mean() - theirs.mean())
    below, above = _interval_offsets(_deviations(entry, metric) - _deviations(other, metric))
    is_paired = np.array_equal(entry.values("seed"), other.values("seed"))
    seed_errors = map(_seed_error, [ours - theirs] if is_paired else [ours, theirs])
    error = math.hypot((above - below) / 2, *seed_errors)
    return Difference(value, value + below, value + above, error=error)


def leader(entries: Sequence[Entry], metric: str) -> Entry | None:
    """The entry with the best value, if all have one."""
    scores = np.array([quantity(metric).sense * each.values(metric).mean() for each in entries])
    return None if np.isnan(scores).any() else entries[int(scores.argmax())]


def rivals(entries: Sequence[Entry], best: Entry, metric: str) -> list[Entry]:
    """The entries that `best` does not clearly beat."""
    return [e for e in entries if e is not best and not difference(best, e, metric).is_clear]


def winner(entries: Sequence[Entry], metric: str) -> Entry | None:
    best = leader(entries, metric) if len(entries) > 1 else None
    return best if best and not rivals(entries, best, metric) else None


def _seed_error(values: np.ndarray) -> float:
    """The standard error of the mean, widened by Student's t: few seeds can agree by chance."""
    if len(values) < 2:
        return 0
    widening = stdtrit(len(values) - 1, ndtr(CLEAR_SIGMAS)) / CLEAR_SIGMAS
    return widening * values.std(ddof=1) / math.sqrt(len(values))


def _deviations(entry: Entry, metric: str) -> np.ndarray:
    deviations = entry.mean("deviations", metric)
    has_enough = entry.mean("independent_groups") >= FEWEST_EVENTS
    return deviations if has_enough else np.full_like(deviations, np.nan)


def _interval_offsets(deviations: np.ndarray) -> tuple[float, float]:
    """How far the interval goes below and above the value.

    It is taken about the median, since resampling adds its own bias to a calibration error. With
    no mistake to resample it would have no width, which is not to be believed.
    """
    defined = deviations[np.isfinite(deviations)]
    if len(defined) < _LEAST_DEFINED * len(deviations):
        return math.nan, math.nan
    low, middle, high = np.quantile(defined, _QUANTILES).tolist()
    return (low - middle, high - middle) if high - low > _ROUNDING else (math.nan, math.nan)
