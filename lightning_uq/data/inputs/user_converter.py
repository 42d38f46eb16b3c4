"""Adapts the `convert` of a user's task on events to the input cache and to batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.data.inputs.converter import Arrays, InputProperty
from lightning_uq.data.loading.array_dataset import ArrayBatch, Items, checked_columns
from lightning_uq.data.readers.base import Notes
from lightning_uq.errors import InputError


class UserConverter:
    """A `Converter` that calls a task's `convert` and `voxel_items`."""

    input_properties: tuple[InputProperty, ...] = ()

    def __init__(self, task: Any, config: Any, identity: Any) -> None:
        self.task, self.config, self.identity = task, config, identity
        # The inputs are stored flat beside their shape, which is unknown until an event is read.
        types = {"inputs": "<f4", "shape": "<i4", "label": "<i4", "variable": "<f8"}
        self.columns = {name: np.dtype(code) for name, code in types.items()}

    def check_labels(self, event: Event) -> None:
        """Accept any event. The task's `convert` gives no labels where the event has none."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        items = self.task.convert(event, self.config)
        if not isinstance(items, Items):
            raise InputError(f"`convert` of {self.task.task} must return Items")
        if not len(items.inputs):
            return {name: np.zeros(0) for name in self.columns}
        inputs, label, variable = checked_columns(items, len(self.task.classes))
        shape = np.array(inputs.shape)
        return {"inputs": inputs.ravel(), "shape": shape, "label": label, "variable": variable}

    def property_flags(self, event: Event) -> tuple[bool, ...]:
        return ()

    def voxel_items(self, event: Event) -> np.ndarray:
        if (items := self.task.voxel_items(event, self.config)) is not None:
            return np.asarray(items)
        is_whole = len(self.task.convert(event, self.config).inputs) == 1
        return np.full(len(event), 0 if is_whole else UNKNOWN)

    def item_particles(self, event: Event, arrays: Arrays) -> np.ndarray:
        """An item is of a particle if the task's `voxel_items` gives it voxels of no other."""
        count = len(arrays["label"])
        rows = np.full(count, UNKNOWN)
        if event.particle is None or not count:
            return rows
        if (items := self.task.voxel_items(event, self.config)) is None:
            return rows
        if (items := np.asarray(items)).shape != (len(event),) or items.max(initial=0) >= count:
            raise InputError(
                f"`voxel_items` of {self.task.task} must give each voxel a row of its Items, or -1"
            )
        item, particle = items[items >= 0].astype(np.intp), event.particle[items >= 0]
        rows[item] = particle
        rows[item[rows[item] != particle]] = UNKNOWN
        return rows

    def valid_particles(self, event: Event) -> np.ndarray | None:
        return None


def collate_items(
    read: Sequence[Arrays], events: Sequence[int], augment_seeds: Sequence[int] | None
) -> ArrayBatch:
    inputs = [arrays["inputs"].reshape(arrays["shape"]) for arrays in read]
    if len(shapes := {each.shape[1:] for each in inputs}) > 1:
        raise InputError(f"`convert` must give all items inputs of one shape, not {sorted(shapes)}")
    counts = [len(each) for each in inputs]
    columns = (
        np.concatenate(inputs),
        np.concatenate([arrays["label"] for arrays in read], dtype=np.int64),
        np.repeat(np.asarray(events, np.int64), counts),
        np.concatenate([np.arange(count) for count in counts]),
        np.concatenate([arrays["variable"] for arrays in read]),
    )
    return ArrayBatch.of_arrays(*columns)
