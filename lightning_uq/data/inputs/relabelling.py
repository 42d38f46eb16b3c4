"""Converters whose labels leave some classes out, or say only whether an item is unknown."""

from collections.abc import Sequence

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.data.inputs.converter import Arrays, Converter
from lightning_uq.data.labels import is_track_or_shower
from lightning_uq.data.readers.base import Notes

IN_DISTRIBUTION, OOD = 0, 1


class _Relabelled:
    # Part of the names of stored networks and caches, so it must never change.
    _name: str

    def __init__(self, converter: Converter, classes: Sequence[int]) -> None:
        self._inner, self._classes = converter, sorted(classes)
        self.identity = [converter.identity, self._name, self._classes]
        self.columns, self.input_properties = converter.columns, converter.input_properties

    def check_labels(self, event: Event) -> None:
        self._inner.check_labels(event)

    def property_flags(self, event: Event) -> Sequence[bool]:
        return self._inner.property_flags(event)

    def voxel_items(self, event: Event) -> np.ndarray:
        return self._inner.voxel_items(event)


class LeaveOutClasses(_Relabelled):
    """Items of the `classes` lose their label. They stay in their event, as others' context."""

    _name = "LeavingOut"

    def convert(self, event: Event, notes: Notes) -> Arrays:
        arrays = self._inner.convert(event, notes)
        left_out = np.isin(arrays["label"], self._classes)
        notes["items are not scored, as their class is in data.leave_out"] += int(left_out.sum())
        return arrays | {"label": np.where(left_out, UNKNOWN, arrays["label"])}


class OodLabels(_Relabelled):
    """`OOD` for an item of the `classes`, or of a primary that is of no class.

    Any other is `IN_DISTRIBUTION`, unless it is one that a labelled event does not score.
    """

    _name = "FlaggingStrangers"

    def check_labels(self, event: Event) -> None:
        """An event need not say what it shows."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        arrays = self._inner.convert(event, notes)
        label = arrays["label"]
        has_labels = event.particles is not None and event.particles.pid is not None
        flag = np.where((label < 0) & (has_labels or (label >= 0).any()), UNKNOWN, IN_DISTRIBUTION)
        item = arrays.get("item", arrays.get("particle", np.arange(len(label))))
        flag[np.isin(label, self._classes) | np.isin(item, self._ood_items(event))] = OOD
        return arrays | {"label": flag}

    def _ood_items(self, event: Event) -> np.ndarray:
        truth = event.particles
        if truth is None or truth.pid is None or not len(event):
            return np.zeros(0, int)
        is_ood = (truth.pid < 0) & is_track_or_shower(truth)
        if truth.primary is not None:
            is_ood &= truth.primary == 1
        rows = np.flatnonzero(is_ood)
        if event.particle is None:
            return rows
        return self._inner.voxel_items(event)[np.isin(event.particle, rows)]
