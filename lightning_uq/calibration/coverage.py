"""How often prediction sets hold the true class, and how large they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Coverage:
    """Accumulates coverage and set size, averaged in each event first, as the guarantee is."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._events, self._items = np.zeros(6), np.zeros(2)
        self._by_class = np.zeros((3, len(classes)))

    def add(self, sets: np.ndarray, label: np.ndarray, event: np.ndarray) -> None:
        """Add a batch of labelled items. All items of an event must come in one call."""
        _, event, items = np.unique(event, return_inverse=True, return_counts=True)
        covered, size = sets[np.arange(len(label)), label], sets.sum(axis=1)
        means = [np.bincount(event, x) / items for x in (covered, size, size == 0, size > 1)]
        self._events += [len(items), *np.sum(means, axis=1), np.square(means[0]).sum()]
        self._items += len(label), covered.sum()
        shape = len(items), len(self._classes)
        cell = np.ravel_multi_index((event, label), shape)
        counts, hits = (
            np.bincount(cell, w, np.prod(shape)).reshape(shape) for w in (None, covered)
        )
        shares = hits / counts.clip(min=1)
        self._by_class += np.sum([counts > 0, shares, np.square(shares)], axis=1)

    def result(self) -> dict[str, Any]:
        """The values that `metrics.json` holds."""
        events, covered, size, empty, _, squares = self._events
        return {
            "coverage": float(covered / events),
            "coverage_error": _standard_error(events, covered, squares),
            "item_coverage": float(self._items[1] / self._items[0]),
            "size": float(size / events),
            "empty": float(empty / events),
        } | {
            f"coverage_{name}": float(hits / count) if count else None
            for name, count, hits, _ in zip(self._classes, *self._by_class, strict=True)
        }

    def full_result(self) -> dict[str, Any]:
        """Also the share of sets with `several` classes, and the error of each class's coverage."""
        errors = zip(self._classes, map(_standard_error, *self._by_class), strict=True)
        several = {"several": float(self._events[4] / self._events[0])}
        return self.result() | several | {f"error_{name}": error for name, error in errors}


def _standard_error(events: float, total: float, squares: float) -> float | None:
    """The error of a mean over events, from the sums of their values and of their squares."""
    if events < 2:
        return None
    return float(np.sqrt(max(squares / events - (total / events) ** 2, 0) / (events - 1)))
