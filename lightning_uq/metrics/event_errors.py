"""Standard errors of means over items, where the items of one event are not independent.

They take sums `[events, …]`, as `sums_by_event` makes them, and leave out one event at a time (the
jackknife). An error is half a 68% interval, so with few events it is widened by Student's t. It is
NaN with fewer than two events.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

# Past this many, events share a row. Groups of events are as independent as events are.
_GROUPS = 4093


def sums_by_event(event: np.ndarray, values: Any = 1) -> np.ndarray:
    """Sum the values `[items, …]` of each event. The sums of several batches can be added."""
    sums = np.zeros((_GROUPS, *np.shape(values)[1:]))
    np.add.at(sums, event % _GROUPS, np.asarray(values, float))
    return sums


def mean_error(sums: np.ndarray, items: np.ndarray) -> Any:
    """The error of Σ sums / Σ items."""
    return student_factor(np.count_nonzero(items, axis=0)) * np.sqrt(_variance(sums, items))


def share_error(hits: np.ndarray, items: np.ndarray) -> Any:
    """The error of the share Σ hits / Σ items. It is not 0 at a share of 0 or 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = hits.sum(axis=0) / items.sum(axis=0)
    return error_of_share(share, _variance(hits, items), items)


def error_of_share(share: Any, variance: Any, items: np.ndarray) -> Any:
    """The binomial error for the number of independent items that would give this variance.

    It follows Laplace's rule of succession. Where all events agree, each counts as one item.
    """
    events = np.count_nonzero(items, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        independent = np.where(variance > 1e-20, np.divide(share * (1 - share), variance), events)
        hits, misses = share * independent, (1 - share) * independent
        return student_factor(events) * np.sqrt((hits + 1) * (misses + 1) / (independent + 2) ** 3)


def student_factor(count: Any) -> Any:
    """Half the 68% interval of a mean of `count` values, in its estimated standard errors."""
    return stdtrit(np.asarray(count) - 1, ndtr(1))


def _variance(sums: np.ndarray, items: np.ndarray) -> Any:
    events = np.count_nonzero(items, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        without = (sums.sum(axis=0) - sums) / (items.sum(axis=0) - items)
        centre = np.sum(without, axis=0, where=items != 0) / events
        return (events - 1) / events * np.sum((without - centre) ** 2, axis=0, where=items != 0)
