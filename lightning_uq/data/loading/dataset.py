"""What the data module needs from any task's data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from lightning_uq.data.inputs.converter import Arrays
from lightning_uq.data.loading.fingerprint import DataFile
from lightning_uq.data.shifts import Shift

# From some events' arrays, their numbers, and perhaps a random integer for each, which alone
# decides its augmentation. A batch has the tensors `label`, `event`, `item` and `energy`.
Collate = Callable[[Sequence[Arrays], Sequence[int], Sequence[int] | None], Any]


@dataclass(frozen=True)
class EventDisplay:
    """An event to be drawn: where it is from, its voxels, and the item that each is part of."""

    file: str
    entry: int
    coords: np.ndarray
    item: np.ndarray


class ItemDataset(ABC):
    """The events of some files, numbered straight through, as one task's network takes them.

    Attributes:
        files: Where the events come from.
        scored: For each event, how many of its items have a label.
        event_hashes: For each event, a digest by which a copy of it is known.
        identity: All that the inputs depend on besides the files.
        notes: What was left out of them, as counts by reason.
    """

    scored: np.ndarray
    event_hashes: np.ndarray
    identity: Any
    notes: Mapping[str, int]

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.files = list(files)
        self._starts = np.cumsum([0, *(file.events for file in files)])

    def locate(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's index in `files`, and its entry in that file."""
        files = np.searchsorted(self._starts, events, side="right") - 1
        return files, events - self._starts[files]

    @abstractmethod
    def batch(self, events: Sequence[int], augment_seeds: Sequence[int] | None = None) -> Any: ...

    @abstractmethod
    def profile(self, events: np.ndarray) -> dict[str, Any]:
        """What their inputs are like, as a run records it."""

    @abstractmethod
    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        """Compare some events, in rising order, with the `profile` of a training."""

    @abstractmethod
    def event_display(self, event: int) -> EventDisplay | None: ...

    @abstractmethod
    def shifted(self, shift: Shift, events: np.ndarray, cache: Path | None = None) -> Self:
        """Only these events, in rising order, shifted. They keep their numbers."""


class DataSource(Protocol):
    """How a task finds its files, and makes a dataset of them."""

    @property
    def example(self) -> str:
        """What the task's example data is, in words."""

    def find(self, path: Sequence[str] | None) -> list[Path]:
        """With None, the task's example."""

    def open(self, paths: Sequence[Path]) -> list[DataFile]: ...

    def dataset(self, files: Sequence[DataFile], *, ood_labels: bool = False) -> ItemDataset:
        """With `ood_labels`, a label says only whether its item is of no class that was trained."""
