"""Standard errors of means over items, where the items of one event are not independent.

They take sums `[events, …]`, as `sums_by_event` makes them, and leave out one event at a time (the
jackknife). An error is half a 68% interval, so where few events dominate it is widened by
Student's t. It is NaN with fewer than two events.

With weights, the sums are weighted, and `items` is each event's summed weight. An event stays one
draw, whatever its weight.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

# Past this many, events share a row. Groups of events are as independent as events are.
_GROUPS = 4093
_ROUNDING = 1e-20


def sums_by_event(event: np.ndarray, values: Any = 1) -> np.ndarray:
    """Sum the values `[items, …]` of each event. The sums of several batches can be added."""
    sums = np.zeros((_GROUPS, *np.shape(values)[1:]))
    np.add.at(sums, event % _GROUPS, np.asarray(values, float))
    return sums


def mean_error(sums: np.ndarray, items: np.ndarray) -> Any:
    """The error of Σ sums / Σ items."""
    variance, freedom = _jackknife(sums, items)
    return student_factor(freedom) * np.sqrt(variance)


def share_error(hits: np.ndarray, items: np.ndarray, events: Any = None) -> Any:
    """The error of the share Σ hits / Σ items. It is not 0 at a share of 0 or 1.

    For weighted items, give the effective number of `events`.
    """
    events = np.count_nonzero(items, axis=0) if events is None else events
    variance, freedom = _jackknife(hits, items)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = hits.sum(axis=0) / items.sum(axis=0)
    return student_factor(freedom) * _with_floor(share, variance, events)


def paired_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The change of Σ sums / Σ items between two tests of the same events, and its error.

    Each test is `[events, 2]`: the sums and the items. An event's items may differ between them.
    """
    means = [each[:, 0].sum() / each[:, 1].sum() for each in (before, after)]
    first, second = (
        (each[:, 0] - mean * each[:, 1]) / each[:, 1].sum()
        for each, mean in zip((before, after), means, strict=True)
    )
    is_there = ((before[:, 1] > 0) | (after[:, 1] > 0)).astype(float)
    error = mean_error((second - first) * is_there.sum(), is_there)
    return float(means[1] - means[0]), float(error)


def error_of_share(share: float, variance: float, events: float) -> float:
    """The error of a share whose variance is known from resampling so many effective `events`."""
    return float(student_factor(events - 1) * _with_floor(share, variance, events))


def student_factor(freedom: Any) -> Any:
    """Half the 68% interval of Student's t with these degrees of freedom."""
    return stdtrit(freedom, ndtr(1))


def _with_floor(share: Any, variance: Any, events: Any) -> Any:
    """The standard deviation, but at least that of Laplace's rule of succession.

    The rule is applied to the number of independent items that would give this variance. Where all
    events agree, each counts as one.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        binomial = share * (1 - share)
        count = np.where(
            np.minimum(variance, binomial) > _ROUNDING, np.divide(binomial, variance), events
        )
        floor = (share * count + 1) * ((1 - share) * count + 1) / (count + 2) ** 3
        return np.sqrt(np.maximum(variance, floor))


def _jackknife(sums: np.ndarray, items: np.ndarray) -> tuple[Any, Any]:
    """The variance, and its degrees of freedom: the effective number of events that make it up."""
    events = np.count_nonzero(items, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        without = (sums.sum(axis=0) - sums) / (items.sum(axis=0) - items)
        centre = np.sum(without, axis=0, where=items != 0) / events
        squares = np.where(items != 0, np.square(without - centre), 0)
        total = squares.sum(axis=0)
        effective = np.where(total > _ROUNDING, total**2 / np.square(squares).sum(axis=0), events)
        return (events - 1) / events * total, np.minimum(effective, events - 1)
