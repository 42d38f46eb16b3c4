"""Converters whose labels leave some classes out, or say only whether an item is unknown."""

from collections.abc import Sequence

import numpy as np

from lightning_uq.data.converter import Arrays, Converter
from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.data.labels import is_track_or_shower
from lightning_uq.data.readers.base import Notes

KNOWN, STRANGE = 0, 1


class _Relabelled:
    def __init__(self, converter: Converter, classes: Sequence[int]) -> None:
        self._inner, self._classes = converter, sorted(classes)
        self.identity = [converter.identity, type(self).__name__, self._classes]
        self.columns, self.traits = converter.columns, converter.traits

    def check_labels(self, event: Event) -> None:
        self._inner.check_labels(event)

    def has_traits(self, event: Event) -> Sequence[bool]:
        return self._inner.has_traits(event)

    def voxel_items(self, event: Event) -> np.ndarray:
        return self._inner.voxel_items(event)


class LeavingOut(_Relabelled):
    """Items of the `classes` lose their label. They stay in their event, as others' context."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        arrays = self._inner.convert(event, notes)
        left_out = np.isin(arrays["label"], self._classes)
        notes["items are not scored, as their class is in data.leave_out"] += int(left_out.sum())
        return arrays | {"label": np.where(left_out, UNKNOWN, arrays["label"])}


class FlaggingStrangers(_Relabelled):
    """`STRANGE` for an item of the `classes`, or of a primary that is of no class.

    Any other is `KNOWN`, unless it is one that a labelled event does not score.
    """

    def check_labels(self, event: Event) -> None:
        """An event need not say what it shows."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        arrays = self._inner.convert(event, notes)
        label = arrays["label"]
        has_labels = event.particles is not None and event.particles.pid is not None
        flag = np.where((label < 0) & (has_labels or (label >= 0).any()), UNKNOWN, KNOWN)
        item = arrays.get("item", arrays.get("particle", np.arange(len(label))))
        flag[np.isin(label, self._classes) | np.isin(item, self._stranger_items(event))] = STRANGE
        return arrays | {"label": flag}

    def _stranger_items(self, event: Event) -> np.ndarray:
        truth = event.particles
        if truth is None or truth.pid is None or not len(event):
            return np.zeros(0, int)
        is_stranger = (truth.pid < 0) & is_track_or_shower(truth)
        if truth.primary is not None:
            is_stranger &= truth.primary == 1
        rows = np.flatnonzero(is_stranger)
        if event.particle is None:
            return rows
        return self._inner.voxel_items(event)[np.isin(event.particle, rows)]
