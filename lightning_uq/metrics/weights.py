"""Event weights: their check, and the effective size of a weighted sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lightning_uq.errors import InputError

_EVENTS_BEFORE_MERGING = 2**16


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
    return weight


def effective_size(weights: np.ndarray) -> float:
    """Kish's (Σw)² / Σw²: how many unweighted draws would give a mean as precisely."""
    if not weights.any():
        return 0.0
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())


class SampleSize:
    """Accumulates the effective numbers of items and of events. An event may come in parts.

    An event's weight is the mean of its items' weights.
    """

    def __init__(self) -> None:
        self.is_weighted = False
        self.summed_weight = self._squares = 0.0
        self._events, self._totals = [np.zeros(0, np.int64)], [np.zeros((2, 0))]
        self._unmerged = 0

    def add(self, weight: np.ndarray | None, event: np.ndarray | None = None) -> None:
        """Add labelled items. With no `event`, each is an event. With no `weight`, do nothing."""
        if weight is None:
            return
        self.is_weighted |= bool((weight != 1).any())
        self.summed_weight += float(weight.sum())
        self._squares += float(np.square(weight).sum())
        if event is not None:
            self._events.append(event[weight > 0])
            self._totals.append(np.stack([weight, np.ones_like(weight)])[:, weight > 0])
            self._unmerged += len(event)
            if self._unmerged > max(_EVENTS_BEFORE_MERGING, len(self._events[0])):
                self._merge()

    @property
    def effective_items(self) -> float:
        return self.summed_weight**2 / self._squares if self._squares else 0.0

    @property
    def effective_events(self) -> float:
        self._merge()
        weights, items = self._totals[0]
        return effective_size(weights / items) if len(items) else self.effective_items

    @property
    def scale(self) -> float:
        """The factor that makes the weights add up to the effective number of items."""
        return self.summed_weight / self._squares if self._squares else 1.0

    def result(self) -> dict[str, float]:
        """The keys that a weighted sample adds to its metrics. Weights that are all 1 add none."""
        names = ("summed_weight", "effective_items", "effective_events")
        return {name: getattr(self, name) for name in names} if self.is_weighted else {}

    def _merge(self) -> None:
        events, place = np.unique(np.concatenate(self._events), return_inverse=True)
        totals = [np.bincount(place, each, len(events)) for each in np.hstack(self._totals)]
        self._events, self._totals, self._unmerged = [events], [np.stack(totals)], 0
