"""How often prediction sets hold the true class, and how large they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.metrics.weights import checked_weights


class Coverage:
    """Accumulates coverage and set size, averaged in each event first, as the guarantee is.

    An event's weight is the mean of its items' weights.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._events, self._sizes, self._items = np.zeros(5), np.zeros(3), np.zeros(2)
        self._by_class = np.zeros((5, len(classes)))

    def add(
        self,
        sets: np.ndarray,
        label: np.ndarray,
        event: np.ndarray,
        weight: np.ndarray | None = None,
    ) -> None:
        """Add labelled items with weights above 0. All items of an event must come in one call."""
        weight = checked_weights(weight, len(label))
        _, event, items = np.unique(event, return_inverse=True, return_counts=True)
        covered, size = sets[np.arange(len(label)), label], sets.sum(axis=1)
        summed = np.bincount(event, weight)
        means = [
            np.bincount(event, x * weight) / summed for x in (covered, size, size == 0, size > 1)
        ]
        self._events += _moments(means[0], summed / items)
        self._sizes += np.sum(means[1:] * (summed / items), axis=1)
        self._items += weight.sum(), (covered * weight).sum()
        shape = len(items), len(self._classes)
        cell = np.ravel_multi_index((event, label), shape)
        counts, summed, hits = (
            np.bincount(cell, w, np.prod(shape)).reshape(shape)
            for w in (None, weight, covered * weight)
        )
        self._by_class += _moments(hits / np.where(counts, summed, 1), summed / counts.clip(min=1))

    def result(self) -> dict[str, Any]:
        """The values that `metrics.json` holds."""
        (events, covered), (size, empty, _) = self._events[:2], self._sizes
        return {
            "coverage": float(covered / events),
            "coverage_error": _standard_error(*self._events),
            "item_coverage": float(self._items[1] / self._items[0]),
            "size": float(size / events),
            "empty": float(empty / events),
        } | {
            f"coverage_{name}": float(hits / count) if count else None
            for name, count, hits in zip(self._classes, *self._by_class[:2], strict=True)
        }

    def full_result(self) -> dict[str, Any]:
        """Also the share of sets with `several` classes, and the error of each class's coverage."""
        errors = zip(self._classes, map(_standard_error, *self._by_class), strict=True)
        several = {"several": float(self._sizes[2] / self._events[0])}
        return self.result() | several | {f"error_{name}": error for name, error in errors}


def _moments(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The sums over events of w, wx, w², w²x and w²x²."""
    return np.sum([w, w * x, w * w, w * w * x, np.square(w * x)], axis=1)


def _standard_error(w: float, wx: float, w2: float, w2x: float, w2x2: float) -> float | None:
    """The error of a weighted mean over events, from their `_moments`."""
    if not w or (events := w * w / w2) < 2:
        return None
    mean = wx / w
    variance = w2x2 / w2 - (2 * mean * (w2x / w2) - mean * mean)
    return float(np.sqrt(max(variance, 0) / (events - 1)))
