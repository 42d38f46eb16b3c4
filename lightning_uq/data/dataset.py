"""What the data module needs from any task's data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.data.fingerprint import DataFile


class ItemDataset(ABC):
    """The events of some files, numbered straight through, as one task's network takes them.

    Attributes:
        files: Where the events come from.
        scored: For each event, how many of its items have a label.
        images: For each event, its `image_digest`.
        traits: Facts about the inputs that should match between training and testing.
        revision: Changes when the same files and settings would give other inputs.
    """

    def __init__(self, files: Sequence[DataFile], scored: np.ndarray, images: np.ndarray) -> None:
        self.files, self.scored, self.images = list(files), scored, images
        self.traits: dict[str, str] = {}
        self.revision = 0
        self._starts = np.cumsum([0, *(file.events for file in files)])

    def locate(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's index in `files`, and its entry in that file."""
        files = np.searchsorted(self._starts, events, side="right") - 1
        return files, events - self._starts[files]

    @abstractmethod
    def batch(self, events: Sequence[int], variations: Sequence[int] | None = None) -> Any:
        """The network's input, with the tensors `label`, `event` and `item`, one row per item.

        `variations` holds a random integer for each event, which alone decides its augmentation.
        """
