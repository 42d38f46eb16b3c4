"""What the data module needs from any task's data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.cache import Arrays, CachedEvents, Converter
from lightning_uq.data.fingerprint import DataFile


class ItemDataset(ABC):
    """The events of some files, numbered straight through, as one task's network takes them.

    Attributes:
        files: Where the events come from.
        scored: For each event, how many of its items have a label.
        images: For each event, its `image_digest`.
        identity: All that the inputs depend on besides the files.
    """

    def __init__(self, files: Sequence[DataFile], converter: Converter, cache: Path) -> None:
        self.files, self.identity, self._trait = list(files), converter.identity, converter.trait
        self._cached = [CachedEvents(file, converter, cache) for file in files]
        summary = np.concatenate([file.summary for file in self._cached])
        self.scored, self.images, self._has_trait = (
            summary[n] for n in ("scored", "image", "trait")
        )
        self._starts = np.cumsum([0, *(file.events for file in files)])

    def traits(self, events: np.ndarray) -> dict[str, str]:
        """Facts about these events' inputs that should match between training and testing."""
        if self._trait is None:
            return {}
        present = np.unique(self._has_trait[events][self.scored[events] > 0]).tolist()
        return {self._trait.name: " and ".join(self._trait.values[flag] for flag in present)}

    def read(self, events: Sequence[int]) -> list[Arrays]:
        files, entries = self.locate(np.asarray(events))
        return [self._cached[file][entry] for file, entry in zip(files, entries, strict=True)]

    def locate(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's index in `files`, and its entry in that file."""
        files = np.searchsorted(self._starts, events, side="right") - 1
        return files, events - self._starts[files]

    @abstractmethod
    def batch(self, events: Sequence[int], variations: Sequence[int] | None = None) -> Any:
        """The network's input, with the tensors `label`, `event` and `item`, one row per item.

        `variations` holds a random integer for each event, which alone decides its augmentation.
        """
