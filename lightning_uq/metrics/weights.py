"""Event weights: their check, and the effective size of a weighted sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning_uq.errors import InputError

SIZE_KEYS = ("summed_weight", "effective_items", "effective_events")

_EVENTS_BEFORE_MERGING = 2**16
# Errors need the squares of sums of weights, which must not overflow or vanish.
_LARGEST = 1e100


def checked_weights(
    weight: Any, items: int, place: Callable[[int], str] = "row {}".format
) -> np.ndarray:
    """Return one float64 weight for each item, or ones for None. `place` names a bad row."""
    if weight is None:
        return np.ones(items)
    if isinstance(weight, torch.Tensor):
        weight = weight.detach().cpu().double()
    weight = np.asarray(weight, np.float64)
    if weight.shape != (items,):
        raise InputError(
            f"weight must be {items:,} numbers, one for each item, not {list(weight.shape)}"
        )
    if not (valid := np.isfinite(weight) & (weight >= 0)).all():
        row = int(valid.argmin())
        raise InputError(
            f"{place(row)}: weight is {weight[row]:g}, but a weight must be finite, and 0 or more. "
            "Correct it, or leave that event out."
        )
    if (extreme := (weight > _LARGEST) | ((weight > 0) & (weight < 1 / _LARGEST))).any():
        row = int(extreme.argmax())
        raise InputError(
            f"{place(row)}: weight is {weight[row]:g}, outside the range from {1 / _LARGEST:g} to "
            f"{_LARGEST:g} in which errors can be computed. Rescale the weights, or round it to 0."
        )
    return weight


def weighted_mean(values: np.ndarray, weight: np.ndarray) -> float:
    """The mean of the items' values, or NaN if they have no weight."""
    return float((values * weight).sum() / weight.sum()) if weight.any() else np.nan


def effective_size(weights: np.ndarray) -> float:
    """Kish's (Σw)² / Σw²: how many unweighted draws would give a mean as precisely."""
    if not weights.any():
        return 0.0
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())


def effective_events(weights: np.ndarray, items: np.ndarray) -> Any:
    """The effective number of events, from each one's summed weights and items `[events, …]`."""
    means = weights / items.clip(min=1)
    squares = np.square(means).sum(axis=0)
    return np.square(means.sum(axis=0)) / np.where(squares > 0, squares, 1)


def as_counts(summed_weights: Any) -> np.ndarray:
    """Return summed weights as integers if they are all whole, as unweighted counts are."""
    values = np.asarray(summed_weights)
    are_whole = (values == np.round(values)).all() and (np.abs(values) < 2**53).all()
    return values.astype(np.int64) if are_whole else values


class SampleSize:
    """Accumulates the effective numbers of items and of events. An event may come in parts.

    An event's weight is the mean of its items' weights.
    """

    def __init__(self) -> None:
        self.is_weighted = False
        self.summed_weight = self._squares = 0.0
        self._events, self._totals = [np.zeros(0, np.int64)], [np.zeros((2, 0))]
        self._unmerged = 0

    def add(self, weight: np.ndarray, event: np.ndarray | None = None) -> None:
        """Add items whose weights are above 0. With no `event`, each is an event of its own."""
        self.is_weighted |= bool((weight != 1).any())
        self.summed_weight += float(weight.sum())
        self._squares += float(np.square(weight).sum())
        if event is not None:
            # An event's items are mostly in a row, and are summed at once to save memory.
            starts = np.flatnonzero(np.diff(event, prepend=event[:1] - 1))
            self._events.append(event[starts])
            self._totals.append(np.add.reduceat([weight, np.ones_like(weight)], starts, axis=1))
            self._unmerged += len(starts)
            if self._unmerged > max(_EVENTS_BEFORE_MERGING, len(self._events[0])):
                self._merge()

    @property
    def effective_items(self) -> float:
        return self.summed_weight**2 / self._squares if self._squares else 0.0

    @property
    def effective_events(self) -> float:
        self._merge()
        weights, items = self._totals[0]
        return float(effective_events(weights, items)) if len(items) else self.effective_items

    @property
    def scale(self) -> float:
        """The factor that makes the weights add up to the effective number of items."""
        return self.summed_weight / self._squares if self._squares else 1.0

    def result(self) -> dict[str, float]:
        """The keys that a weighted sample adds to its metrics. Weights that are all 1 add none."""
        return {name: getattr(self, name) for name in SIZE_KEYS} if self.is_weighted else {}

    def _merge(self) -> None:
        events, place = np.unique(np.concatenate(self._events), return_inverse=True)
        totals = [np.bincount(place, each, len(events)) for each in np.hstack(self._totals)]
        self._events, self._totals, self._unmerged = [events], [np.stack(totals)], 0
