"""Wrappers that change a converter's labels: to leave classes out, or to flag OOD items."""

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
        self.property_flags, self.voxel_items = converter.property_flags, converter.voxel_items
        self.item_particles = converter.item_particles
        self.valid_particles = converter.valid_particles


class LeaveOutClasses(_Relabelled):
    """Removes the label of items of the `classes`. They stay in the event, as context."""

    _name = "LeavingOut"

    def check_labels(self, event: Event) -> None:
        self._inner.check_labels(event)

    def convert(self, event: Event, notes: Notes) -> Arrays:
        arrays = self._inner.convert(event, notes)
        left_out = np.isin(arrays["label"], self._classes)
        notes["items are not scored, as their class is in data.leave_out"] += int(left_out.sum())
        return arrays | {"label": np.where(left_out, UNKNOWN, arrays["label"])}


class OodLabels(_Relabelled):
    """Labels an item `OOD` if it is of the `classes`, or part of a primary of no known class.

    Any other item is `IN_DISTRIBUTION`, or −1 if its event has labels and does not score it.
    """

    _name = "FlaggingStrangers"

    def check_labels(self, event: Event) -> None:
        """Accept any event, since an OOD test needs no labels."""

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
        return self.voxel_items(event)[np.isin(event.particle, rows)]
