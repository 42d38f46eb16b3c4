"""The step from an event to a task's arrays, and the facts that are noted on the way."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lightning_uq.data.event import Event, image_digest
from lightning_uq.data.readers.base import Notes

Arrays = dict[str, np.ndarray]

# Geant4 and PILArNet-M events differ by 1.4, and the first PILArNet release from them by 10.
_FAR_FACTOR = 3
# A smaller file may hold one proton, and says little about the energy scale.
_TELLING_VOXELS = 1000
_STATS_DTYPE = np.dtype(
    [("scored", "<i4"), ("image", "<i8"), ("traits", "u1"), ("voxels", "<i4"), ("energy", "<f4")]
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputProperty:
    """A way in which inputs can differ between training and testing, and what to do if so."""

    name: str
    values: tuple[str, str]
    advice: str


class Converter(Protocol):
    """Turns an event into a task's arrays. One of them is `label`, with a row for each item.

    Attributes:
        identity: All that the arrays depend on, with a revision to raise when the code changes.
        columns: The type of one row of each array.
        input_properties: What `property_flags` chooses between.
    """

    identity: Any
    columns: dict[str, np.dtype]
    input_properties: tuple[InputProperty, ...]

    def check_labels(self, event: Event) -> None:
        """Raise an InputError if the event lacks the labels to train and test on."""

    def convert(self, event: Event, notes: Notes) -> Arrays:
        """Items without a label get −1. What is left out is counted in `notes`, by reason."""

    def property_flags(self, event: Event) -> Sequence[bool]: ...

    def voxel_items(self, event: Event) -> np.ndarray:
        """For each voxel, the `item` that it is part of."""


def convert_event(converter: Converter, event: Event, notes: Notes) -> tuple[Arrays, np.ndarray]:
    """The arrays in their stated types, and one row of facts about the event."""
    arrays = converter.convert(event, notes)
    arrays = {name: arrays[name].astype(dtype.base) for name, dtype in converter.columns.items()}
    scored = np.count_nonzero(arrays["label"] >= 0)
    input_properties = sum(flag << bit for bit, flag in enumerate(converter.property_flags(event)))
    energy = np.median(event.energy) if len(event) else 0
    return arrays, np.array(
        [(scored, image_digest(event), input_properties, len(event), energy)], _STATS_DTYPE
    )


def concat_stats(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, _STATS_DTYPE), *parts])


def typical_energy(medians: np.ndarray, voxels: np.ndarray) -> float | None:
    """The median over voxels of their event's median energy."""
    if not voxels.any():
        return None
    return float(np.quantile(medians, 0.5, weights=voxels.astype(float), method="inverted_cdf"))


def profile(stats: np.ndarray, input_properties: Sequence[InputProperty]) -> dict[str, Any]:
    """What some events' inputs are like, as a run records it."""
    flags = stats["traits"][stats["voxels"] > 0]
    return {
        "traits": {
            prop.name: " and ".join(prop.values[flag] for flag in np.unique(flags >> bit & 1))
            for bit, prop in enumerate(input_properties)
        },
        "typical_energy": typical_energy(stats["energy"], stats["voxels"]),
    }


def warn_if_unlike(
    trained: Mapping[str, Any],
    stats: Mapping[Path, np.ndarray],
    input_properties: Sequence[InputProperty],
) -> None:
    """Compare the `profile` of a training with the facts about each file's events."""
    now, then = (
        profile(concat_stats(list(stats.values())), input_properties),
        trained["typical_energy"],
    )
    for prop in input_properties:
        value = now["traits"][prop.name]
        if value and (before := trained["traits"].get(prop.name, value)) != value:
            _log.warning(
                f"The training has {before} {prop.name}, but these events have {value} ones. "
                f"{prop.advice}"
            )
    energies = {
        str(path): typical_energy(rows["energy"], rows["voxels"])
        for path, rows in stats.items()
        if rows["voxels"].sum() >= _TELLING_VOXELS
    } | {"these events": now["typical_energy"]}
    for name, energy in energies.items():
        if then and energy is not None and not 1 / _FAR_FACTOR <= energy / then <= _FAR_FACTOR:
            _log.warning(
                f"The typical voxel energy is {energy:.3g} in {name}, far from the {then:.3g} of "
                "the training, so the answers are not to be trusted. Check the unit (MeV) and "
                "the voxel size."
            )
            return


def format_notes(notes: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {reason}" for reason, count in sorted(notes.items()) if count]
