"""Batches that hold the same events under several draws of the detector."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from lightning_uq.data.event import Event, voxel_keys
from lightning_uq.data.inputs.converter import Arrays, Converter, convert_event
from lightning_uq.data.loading.dataset import Collate
from lightning_uq.data.loading.event_dataset import EventDataset
from lightning_uq.detector.transforms import DetectorTransform
from lightning_uq.errors import InputError


class RepeatedBatch:
    """A batch with its repeats. All its other attributes are those of the `nominal` batch.

    Attributes:
        nominal: The events under the config's own detector. Its items get a row in the results.
        repeats: For each draw, its batch, and the row in it of each nominal item, or −1.
    """

    def __init__(self, nominal: Any, repeats: Sequence[tuple[Any, np.ndarray]]) -> None:
        self.nominal, self.repeats = nominal, repeats

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "nominal":
            raise AttributeError(name)
        return getattr(self.nominal, name)

    def to(self, device: Any, **options: Any) -> Self:
        # A graph's `to` would move the caller's own batch.
        repeats = [(copy(batch).to(device, **options), rows) for batch, rows in self.repeats]
        return type(self)(copy(self.nominal).to(device, **options), repeats)


class Repeater:
    """Collates events with `detector.draws` repeats of each."""

    def __init__(
        self, converter: Converter, collate: Collate, transform: DetectorTransform, draws: int
    ) -> None:
        self._converter, self._collate = converter, collate
        self._transform, self._draws = transform, draws

    def __call__(
        self, events: Sequence[Event], read: Sequence[Arrays], ids: Sequence[int]
    ) -> RepeatedBatch:
        """Batch `events`, as a file gives them. `read` has their nominal arrays."""
        streams = [self._transform.under_draws(event, self._draws) for event in events]
        repeats = []
        for drawn in zip(*streams, strict=True):
            kept, rows, count = [], [], 0
            for event, nominal, number in zip(drawn, read, ids, strict=True):
                arrays, _ = convert_event(self._converter, event, Counter())
                own = _rows_of_items(nominal, arrays)
                rows.append(np.where(own < 0, own, own + count))
                if items := len(arrays["label"]):
                    kept.append((arrays, number))
                    count += items
            if kept:
                batch = self._collate([each for each, _ in kept], [n for _, n in kept], None)
                repeats.append((batch, np.concatenate(rows)))
        return RepeatedBatch(self._collate(read, ids, None), repeats)


class RepeatedEvents(EventDataset):
    """A dataset whose batches are `RepeatedBatch`es."""

    def __init__(self, dataset: EventDataset, transform: DetectorTransform, draws: int) -> None:
        vars(self).update(vars(dataset))
        self._repeater = Repeater(dataset.converter, dataset.collate, transform, draws)

    def batch(self, events: Sequence[int], augment_seeds: Sequence[int] | None = None) -> Any:
        read = [self.arrays(event) for event in events]
        return self._repeater([self.read(event) for event in events], read, events)


def _rows_of_items(nominal: Arrays, other: Arrays) -> np.ndarray:
    """Return the row in `other` of each item of `nominal`, or −1 if the draw has erased it."""
    if not len(other["label"]):
        return np.full(len(nominal["label"]), -1)
    wanted, found = _item_keys(nominal), _item_keys(other)
    if wanted is None or found is None:
        if len(nominal["label"]) != len(other["label"]):
            raise InputError(
                "detector.draws needs `convert` to give an event the same items under every "
                f"detector, but it gave {len(nominal['label'])} and {len(other['label'])}"
            )
        return np.arange(len(nominal["label"]))
    if np.array_equal(wanted, found):
        return np.arange(len(wanted))
    order = found.argsort(kind="stable")
    rows = order[found.searchsorted(wanted, sorter=order).clip(max=len(found) - 1)]
    return np.where(found[rows] == wanted, rows, -1)


def _item_keys(arrays: Arrays) -> np.ndarray | None:
    """Return what names each item under any detector: a particle's row, or a voxel's place."""
    for name in ("item", "particle"):
        if name in arrays:
            return arrays[name]
    return voxel_keys(arrays["coords"]) if "coords" in arrays else None
