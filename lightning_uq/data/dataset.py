"""What the data module needs from any task's data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.cache import CachedEvents
from lightning_uq.data.converter import Arrays, Converter, profile, warn_if_unlike
from lightning_uq.data.fingerprint import DataFile

# From some events' arrays, their numbers, and perhaps a random integer for each, which alone
# decides its augmentation. A batch has the tensors `label`, `event`, `item` and `energy`.
Collate = Callable[[Sequence[Arrays], Sequence[int], Sequence[int] | None], Any]


@dataclass(frozen=True)
class Picture:
    """An event to be drawn: where it is from, its voxels, and the item that each is part of."""

    file: str
    entry: int
    coords: np.ndarray
    item: np.ndarray


class ItemDataset:
    """The events of some files, numbered straight through, as one task's network takes them.

    Attributes:
        files: Where the events come from.
        scored: For each event, how many of its items have a label.
        images: For each event, its `image_digest`.
        identity: All that the inputs depend on besides the files.
        notes: What was left out of them, as counts by reason.
    """

    def __init__(
        self,
        files: Sequence[DataFile],
        converter: Converter,
        collate: Collate,
        cache: Path,
        workers: int | None = None,
    ) -> None:
        self.files, self.identity = list(files), converter.identity
        self._converter, self._traits, self._collate = converter, converter.traits, collate
        self._cached = CachedEvents(files, converter, cache, workers)
        self.scored, self.images = self._cached.facts["scored"], self._cached.facts["image"]
        self.notes = self._cached.notes
        self._starts = np.cumsum([0, *(file.events for file in files)])

    def profile(self, events: np.ndarray) -> dict[str, Any]:
        return profile(self._cached.facts[events], self._traits)

    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        """Compare some events, in rising order, with the `profile` of a training."""
        parts = np.split(self._cached.facts[events], events.searchsorted(self._starts[1:-1]))
        facts = {file.path: part for file, part in zip(self.files, parts, strict=True)}
        warn_if_unlike(trained, facts, self._traits)

    def locate(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's index in `files`, and its entry in that file."""
        files = np.searchsorted(self._starts, events, side="right") - 1
        return files, events - self._starts[files]

    def picture(self, event: int) -> Picture:
        file, entry = (int(each[0]) for each in self.locate(np.array([event])))
        reader = self.files[file].reader
        image = reader[entry]
        reader.close()
        return Picture(reader.path.name, entry, image.coords, self._converter.voxel_items(image))

    def batch(self, events: Sequence[int], variations: Sequence[int] | None = None) -> Any:
        return self._collate([self._cached[event] for event in events], events, variations)
