"""The interfaces through which the DataModule reads any task's data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from lightning_uq.data.inputs.converter import Arrays
from lightning_uq.data.loading.fingerprint import DataFile
from lightning_uq.data.shifts import Shift

# Makes a batch from events' arrays, their indices and, in training, a seed for the augmentation
# of each. A batch has the tensors `label`, `event`, `item` and `energy`.
Collate = Callable[[Sequence[Arrays], Sequence[int], Sequence[int] | None], Any]


@dataclass(frozen=True)
class EventDisplay:
    """What an event display needs: the event's source, its voxels, and the item of each voxel."""

    file: str
    entry: int
    coords: np.ndarray
    item: np.ndarray


class ItemDataset(ABC):
    """The events of some files as a network's inputs, with one index running over all files.

    Attributes:
        files: Where the events come from.
        scored: For each event, how many of its items have a label.
        event_hashes: For each event, a hash by which duplicates are found.
        identity: All that the inputs depend on besides the files.
        notes: Counts of what was left out of the inputs, by reason.
    """

    scored: np.ndarray
    event_hashes: np.ndarray
    identity: Any
    notes: Mapping[str, int]

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.files = list(files)
        self._starts = np.cumsum([0, *(file.events for file in files)])

    def locate(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each event's index in `files`, and its entry in that file."""
        files = np.searchsorted(self._starts, events, side="right") - 1
        return files, events - self._starts[files]

    def count_unscored(self) -> int:
        """Return how many of the events that it holds have no labelled item."""
        return int((self.scored == 0).sum())

    @abstractmethod
    def batch(self, events: Sequence[int], augment_seeds: Sequence[int] | None = None) -> Any: ...

    @abstractmethod
    def profile(self, events: np.ndarray) -> dict[str, Any]:
        """Return a summary of these events' inputs, for a run to store."""

    @abstractmethod
    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        """Warn if these events, given in rising order, differ from a training set's `profile`."""

    def differences(self, trained: Mapping[str, Any], events: np.ndarray) -> list[str]:
        """Return the warnings that `warn_if_unlike` gives."""
        return []

    def event_ids(self, events: np.ndarray) -> dict[str, np.ndarray]:
        """Return these events' `run`, `subrun` and `event_id`, where their files have them."""
        return {}

    def metadata_names(self, event: int) -> list[str]:
        """Return the names of the ids, weight and variables that an event's items have."""
        return []

    def event_display(self, event: int) -> EventDisplay | None:
        """Return the event's voxels for the report, or None if the data has no voxels."""
        return None

    @abstractmethod
    def shifted(self, shift: Shift, events: np.ndarray, cache: Path | None = None) -> Self:
        """Return a copy that holds only these sorted events, shifted, under the same indices."""


class DataSource(Protocol):
    """How a task finds its files, and makes a dataset of them."""

    @property
    def example(self) -> str:
        """A description of the task's example data, for messages."""

    def find(self, path: Sequence[str] | None) -> list[Path]:
        """Return the data files under `path`, or the task's example data if it is None."""

    def open(self, paths: Sequence[Path]) -> list[DataFile]: ...

    def dataset(self, files: Sequence[DataFile], *, ood_labels: bool = False) -> ItemDataset:
        """Build the dataset. With `ood_labels`, a label says only whether its item is OOD."""
