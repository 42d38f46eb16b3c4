"""A sample of predicted items, and a collector that keeps one of bounded size from a stream."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_uq.calibration.inputs import checked_events, checked_labels, checked_probs
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.runtime.files import to_jsonable

_STORED_DIGITS = 5


@dataclass(frozen=True, eq=False)
class Sample:
    """Probabilities `[items, classes]`, with each item's label or −1, its event and its weight."""

    probs: np.ndarray
    label: np.ndarray
    event: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, probs: Any, label: Any = None, *, event: Any = None, weight: Any = None) -> Self:
        """Check the arrays. By default an item has no label, is an event alone, and weighs 1."""
        probs = checked_probs(probs)
        items = len(probs)
        label = np.full(items, -1) if label is None else checked_labels(label, probs)
        return cls(probs, label, checked_events(event, items), checked_weights(weight, items))

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the labelled items' weight."""
        totals = np.bincount(self.label + 1, self.weight, self.probs.shape[1] + 1)[1:]
        return totals / (totals.sum() or 1)

    def where(self, rows: np.ndarray) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))

    def record(self) -> dict[str, Any]:
        return to_jsonable(vars(self), _STORED_DIGITS)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values) for name, values in record.items()})


class SampleCollector:
    """Keeps up to `most` random items of each label, weighted to stand for those that it drops."""

    def __init__(self, classes: int, most: int) -> None:
        self._most, self._rng = most, np.random.default_rng(0)
        # By label, with the unlabelled items last.
        self._seen = np.zeros(classes + 1, np.int64)
        none = np.zeros(0, np.int64)
        self._parts = [Sample(np.zeros((0, classes)), none, none, np.zeros(0))]
        self._lots, self._waiting = [np.zeros(0)], 0

    def add(self, part: Sample) -> None:
        part = part.where(part.weight > 0)
        np.add.at(self._seen, part.label, 1)
        self._parts.append(part)
        self._lots.append(self._rng.random(len(part.label)))
        self._waiting += len(part.label)
        if self._waiting > max(self._most, len(self._lots[0])):
            self._thin()

    def result(self) -> Sample:
        self._thin()
        kept = self._parts[0]
        stands_for = (self._seen / self._most).clip(min=1)[kept.label]
        return Sample(kept.probs, kept.label, kept.event, kept.weight * stands_for)

    def _thin(self) -> None:
        """Keep the items of each label that drew the lowest lots."""
        columns = zip(*(vars(part).values() for part in self._parts), strict=True)
        whole, lots = Sample(*map(np.concatenate, columns)), np.concatenate(self._lots)
        order = np.lexsort((lots, whole.label))
        label = whole.label[order]
        kept = np.sort(order[np.arange(len(label)) - label.searchsorted(label) < self._most])
        self._parts, self._lots, self._waiting = [whole.where(kept)], [lots[kept]], 0
