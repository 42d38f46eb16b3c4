"""The interface that converts an event to a task's arrays, and statistics of those inputs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lightning_uq.data.event import EVENT_IDS, UNKNOWN, Event, image_digest
from lightning_uq.data.inputs.metadata import encode_metadata
from lightning_uq.data.readers.base import Notes

Arrays = dict[str, np.ndarray]

# Geant4 and PILArNet-M events differ by 1.4, and the first PILArNet release from them by 10.
_MAX_ENERGY_RATIO = 3
# A file with fewer voxels may hold one proton, and says little about the energy scale.
_MIN_VOXELS = 1000
# The cache stores these names. `traits` has a bit for each `InputProperty`.
_STATS_DTYPE = np.dtype(
    [("scored", "<i4"), ("image", "<i8"), ("traits", "u1"), ("voxels", "<i4"), ("energy", "<f4")]
    + [(name, "<i8") for name in EVENT_IDS]
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputProperty:
    """A two-valued property of the inputs that should agree between training and testing."""

    name: str
    values: tuple[str, str]
    advice: str


class Transform(Protocol):
    """Changes an event before it is converted, as a detector does. `identity` names the change."""

    @property
    def identity(self) -> Any: ...

    def __call__(self, event: Event) -> Event: ...


class Converter(Protocol):
    """Turns an event into a task's arrays. One of them is `label`, with a row for each item.

    Attributes:
        identity: All that the arrays depend on, with a code revision. It is hashed into cache keys.
        columns: The dtype of one row of each array.
        input_properties: The properties that `property_flags` gives a value of, for each event.
    """

    identity: Any
    columns: dict[str, np.dtype]
    input_properties: tuple[InputProperty, ...]

    def check_labels(self, event: Event) -> None:
        """Raise an InputError if the event lacks the labels to train and test on."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        """Return the arrays. Unlabelled items get −1, and `notes` counts what is left out."""

    def property_flags(self, event: Event) -> Sequence[bool]: ...

    def voxel_items(self, event: Event) -> np.ndarray:
        """Return, for each voxel, the `item` that it is part of."""

    def item_particles(self, event: Event, arrays: Arrays) -> np.ndarray:
        """Return, for each item of the event's arrays, its row among the particles, or −1."""

    def valid_particles(self, event: Event) -> np.ndarray | None:
        """Return which particles are of a kind that is trained on, or None if all items are."""


def convert_event(
    converter: Converter, event: Event, notes: Notes, transform: Transform | None = None
) -> tuple[Arrays, np.ndarray]:
    """Return the event's arrays in the converter's dtypes with its metadata, and statistics."""
    # An event is the same one under any detector, so its hash is that of the file's voxels.
    digest = image_digest(event)
    source, event = event, transform(event) if transform else event
    if event.is_measured and not source.is_measured and event.coords is not source.coords:
        notes["events went through the simulated detector of detector.preset"] += 1
    arrays = converter.convert(event, notes)
    arrays = {name: arrays[name].astype(dtype.base) for name, dtype in converter.columns.items()}
    rows = converter.item_particles(event, arrays)
    arrays |= encode_metadata(event, rows, converter.valid_particles(event))
    scored = np.count_nonzero(arrays["label"] >= 0)
    flags = sum(flag << bit for bit, flag in enumerate(converter.property_flags(event)))
    energy = np.median(event.energy) if len(event) else 0
    row = scored, digest, flags, len(event), energy
    scalars = event.scalars()
    ids = (scalars.get(name, UNKNOWN) for name in EVENT_IDS)
    return arrays, np.array([(*row, *ids)], _STATS_DTYPE)


def concat_stats(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, _STATS_DTYPE), *parts])


def typical_energy(medians: np.ndarray, voxels: np.ndarray) -> float | None:
    """Return the median of the events' median voxel energies, weighted by their voxel counts."""
    if not voxels.any():
        return None
    return float(np.quantile(medians, 0.5, weights=voxels.astype(float), method="inverted_cdf"))


def profile(stats: np.ndarray, properties: Sequence[InputProperty]) -> dict[str, Any]:
    """Summarise the events' input properties and energy scale, for a run to store."""
    flags = stats["traits"][stats["voxels"] > 0]
    return {
        "traits": {
            prop.name: " and ".join(prop.values[flag] for flag in np.unique(flags >> bit & 1))
            for bit, prop in enumerate(properties)
        },
        "typical_energy": typical_energy(stats["energy"], stats["voxels"]),
    }


def warn_if_unlike(
    trained: Mapping[str, Any],
    stats: Mapping[Path, np.ndarray],
    properties: Sequence[InputProperty],
) -> None:
    for sentence in differences(trained, stats, properties):
        _log.warning(sentence)


def differences(
    trained: Mapping[str, Any],
    stats: Mapping[Path, np.ndarray],
    properties: Sequence[InputProperty],
) -> list[str]:
    """Say how the `stats` of these files differ from the `profile` of the training set."""
    now, found = profile(concat_stats(list(stats.values())), properties), []
    for prop in properties:
        value = now["traits"][prop.name]
        if value and (before := trained["traits"].get(prop.name, value)) != value:
            found.append(
                f"The training has {before} {prop.name}, but these events have {value} ones. "
                f"{prop.advice}"
            )
    energies = {
        str(path): typical_energy(rows["energy"], rows["voxels"])
        for path, rows in stats.items()
        if rows["voxels"].sum() >= _MIN_VOXELS
    } | {"these events": now["typical_energy"]}
    then, limit = trained["typical_energy"], _MAX_ENERGY_RATIO
    for name, energy in energies.items():
        if then and energy is not None and not 1 / limit <= energy / then <= limit:
            found.append(
                f"The typical voxel energy is {energy:.3g} in {name}, far from the {then:.3g} of "
                "the training, so the answers are not to be trusted. Check the unit (MeV) and "
                "the voxel size."
            )
            break
    return found


def format_notes(notes: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {reason}" for reason, count in sorted(notes.items()) if count]
