"""What is known of each item besides its inputs: its ids, its event's weight and its variables.

No network reads these. They travel beside the inputs, through the cache, to the outputs.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.runtime.columns import join_columns, missing_value

if TYPE_CHECKING:
    from torch import Tensor

# The arrays that an event has beside its converter's. The first is JSON, since files differ in
# their columns. The second is each item's row among the particles, or −1.
METADATA_COLUMNS: dict[str, np.dtype] = {
    "metadata": np.dtype("u1"),
    "item_particle": np.dtype("<i2"),
}
# A particle is contained if none of its voxels is this close to a face of the image.
_MARGIN_VOXELS = 5

_Arrays = dict[str, np.ndarray]


def encode_metadata(event: Event, rows: np.ndarray, valid: np.ndarray | None) -> _Arrays:
    """Return the `METADATA_COLUMNS` of an event.

    Args:
        event: The event.
        rows: Each item's row among its particles, or −1.
        valid: For each particle, whether it is of a kind that is trained on. None if all are.
    """
    particles = _particle_columns(event) if (rows >= 0).any() else {}
    if valid is not None:
        particles["valid"] = valid
    lists = {name: values.tolist() for name, values in particles.items()}
    text = json.dumps([event.scalars(), lists], separators=(",", ":"))
    return {"metadata": np.frombuffer(text.encode(), "u1"), "item_particle": rows.astype("<i2")}


def _particle_columns(event: Event) -> _Arrays:
    columns, truth = {}, event.particles
    if truth is not None:
        if truth.particle_id is not None:
            columns["particle_id"] = truth.particle_id
        if (energy := truth.kinetic_energy) is not None and (energy >= 0).any():
            columns["kinetic_energy"] = np.where(energy >= 0, energy.astype(float), np.nan)
        if truth.start is not None and truth.end is not None:
            columns["cos_theta"] = _cos_theta(truth.start, truth.end)
    if event.particle is not None:
        count = int(event.particle.max(initial=UNKNOWN)) + 1 if truth is None else len(truth)
        near = (event.coords < _MARGIN_VOXELS) | (
            event.coords >= np.subtract(event.grid, _MARGIN_VOXELS)
        )
        leaving = event.particle[near[:, 0] | near[:, 1] | near[:, 2]]
        columns["contained"] = np.ones(count, np.int64)
        columns["contained"][leaving[leaving >= 0]] = 0
    columns |= {} if truth is None else truth.variables
    # A variable of the user's own replaces the one that is derived here.
    return {name: values for name, values in columns.items() if name not in event.variables}


def _cos_theta(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the cosine between the z axis and the line from each start to its end."""
    chord = end.astype(float) - start
    length = np.linalg.norm(chord, axis=1)
    is_known = (length > 0) & (start != UNKNOWN).any(axis=1) & (end != UNKNOWN).any(axis=1)
    return np.divide(chord[:, 2], length, out=np.full(len(chord), np.nan), where=is_known)


class ItemMetadata:
    """The metadata of a batch's items. It is decoded on first use, so training pays nothing.

    It is neither a dataclass nor a mapping, so that Lightning does not cast it to half precision.
    """

    def __init__(self, read: Sequence[_Arrays]) -> None:
        self._events = [(each["metadata"].tobytes(), each["item_particle"]) for each in read]

    @cached_property
    def columns(self) -> _Arrays:
        """By name, a value for each item: int64 or float64, and bool for `valid`."""
        parts = [_decode(text, rows) for text, rows in self._events]
        return join_columns(parts, [len(rows) for _, rows in self._events])


def _decode(text: bytes, rows: np.ndarray) -> _Arrays:
    scalars, particles = json.loads(text)
    columns = {name: np.full(len(rows), value) for name, value in scalars.items()}
    columns["valid"] = np.ones(len(rows), bool)
    for name, listed in particles.items():
        if listed:
            # Row −1, of no particle, picks the value that is put last.
            missing = missing_value(name, np.asarray(listed[0]).dtype)
            columns[name] = np.array([*listed, missing])[rows]
    return columns


class HasMetadata:
    """The base of a batch that has `metadata`."""

    metadata: ItemMetadata | None

    @property
    def weight(self) -> "Tensor | None":
        """For each item, its event's weight as float64 on the CPU. None if no event has one."""
        # Imported here, so that `describe` and `prepare` start without torch.
        import torch

        metadata = getattr(self, "metadata", None)
        weight = metadata.columns.get("weight") if metadata else None
        return None if weight is None else torch.from_numpy(weight)


@dataclass(frozen=True)
class MetadataCollator:
    """Collates events with a task's own function, and gives the batch its `metadata`."""

    collate: Callable[..., Any]

    def __call__(
        self, read: Sequence[_Arrays], events: Sequence[int], augment_seeds: Sequence[int] | None
    ) -> Any:
        batch = self.collate(read, events, augment_seeds)
        batch.metadata = ItemMetadata(read)
        return batch
