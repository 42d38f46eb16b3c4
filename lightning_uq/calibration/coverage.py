"""How often prediction sets hold the true class, and how large they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Coverage:
    """Accumulates coverage and set size, averaged in each event first, as the guarantee is."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._events, self._items = np.zeros(5), np.zeros(2)
        self._by_class = np.zeros((2, len(classes)))

    def add(self, sets: np.ndarray, label: np.ndarray, event: np.ndarray) -> None:
        """Add a batch of labelled items. All items of an event must come in one call."""
        _, event, items = np.unique(event, return_inverse=True, return_counts=True)
        covered, size = sets[np.arange(len(label)), label], sets.sum(axis=1)
        means = [np.bincount(event, values) / items for values in (covered, size, size == 0)]
        self._events += [len(items), *np.sum(means, axis=1), np.square(means[0]).sum()]
        self._items += len(label), covered.sum()
        shape = len(items), len(self._classes)
        cell = np.ravel_multi_index((event, label), shape)
        counts, hits = (
            np.bincount(cell, w, np.prod(shape)).reshape(shape) for w in (None, covered)
        )
        self._by_class += (counts > 0).sum(axis=0), (hits / counts.clip(min=1)).sum(axis=0)

    def result(self) -> dict[str, Any]:
        events = self._events[0]
        coverage, size, empty, square = self._events[1:] / events
        error = np.sqrt(max(square - coverage**2, 0) / (events - 1)) if events > 1 else None
        return {
            "coverage": float(coverage),
            "coverage_error": None if error is None else float(error),
            "item_coverage": float(self._items[1] / self._items[0]),
            "size": float(size),
            "empty": float(empty),
        } | {
            f"coverage_{name}": float(hits / count) if count else None
            for name, count, hits in zip(self._classes, *self._by_class, strict=True)
        }
