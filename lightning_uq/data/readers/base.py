"""The base class of the file readers, and the conversions of labels that they share."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event import MAX_COORDINATE, SEMANTIC_CLASSES, UNKNOWN, Event
from lightning_uq.data.readers.containers import wrap_read_errors
from lightning_uq.errors import InputError

Notes = Counter[str]

# A stopping proton leaves about 20 MeV in a voxel of 3 mm.
_LARGE_MEV = 10_000
# Codes 5 and 6 are ghost and unknown for shapes, and kaon or none for particles.
_HIGHEST_CODE = 6
# The new code for HIP, MIP, shower, delta and Michel. The last entry maps −1 to itself.
_FROM_OLD_SCHEME = np.array([1, 1, 0, 3, 2, UNKNOWN], np.int8)


class EventFile(ABC):
    """Random access to the events of one file.

    Attributes:
        format: The name that `describe` gives.
        choices: The reader's settings that affect the events, such as the larcv products read.
        linked: The other files that its events are read from, through links or by joining.
    """

    format: str
    _handle: Any = None
    _opened_by: int | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.choices: dict[str, str] = {}
        self.linked: list[Path] = []
        with wrap_read_errors(path):
            self._length = self._inspect()

    @abstractmethod
    def _inspect(self) -> int:
        """Check the layout and return the number of events."""

    @abstractmethod
    def _open(self) -> Any:
        """Open the file and return the handle that `_read` gets. It is kept until `close`."""

    @abstractmethod
    def _read(self, handle: Any, entry: int, notes: Notes) -> Event:
        """Read one event, and count in `notes` all that is left out or unlabelled, by reason."""

    @property
    def has_larcv_points(self) -> bool:
        """Whether it is a larcv file with start points, which earlier releases did not read."""
        return False

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, entry: int) -> Event:
        return self.read(entry, Counter())

    def read(self, entry: int, notes: Notes) -> Event:
        if not 0 <= entry < len(self):
            raise IndexError(entry)
        with wrap_read_errors(self.path, entry):
            # A handle must not cross a fork.
            if self._opened_by != os.getpid():
                self._handle, self._opened_by = self._open(), os.getpid()
            event = self._read(self._handle, entry, notes)
        _note_odd_voxels(event, self.path.name, notes)
        return event

    def close(self) -> None:
        """Release the file. The next read opens it again."""
        self._handle = self._opened_by = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None, "_opened_by": None}


def _note_odd_voxels(event: Event, name: str, notes: Notes) -> None:
    if not len(event):
        return
    if event.coords.min() < 0 or event.coords.max() >= min(event.grid):
        outside = int(((event.coords < 0) | (event.coords >= event.grid)).any(axis=1).sum())
        grid = " × ".join(map(str, event.grid))
        notes[f"voxels of {name} lie outside its grid of {grid}, and are kept"] += outside
    if large := int(np.count_nonzero(event.energy > _LARGE_MEV)):
        notes[f"voxels of {name} have an energy over {_LARGE_MEV:,} MeV. Check the unit"] += large


def whole_numbers(values: np.ndarray, what: str, limit: float = 2**53) -> np.ndarray:
    """Convert to int64 values that a file may store as floats, and refuse any fraction."""
    if values.dtype.kind not in "iuf":
        raise InputError(f"{what} must be numbers, not {values.dtype}")
    wide = values.astype(np.float64)
    valid = (wide == np.rint(wide)) & (np.abs(wide) <= limit)
    if not valid.all():
        bound = f" within ±{limit:,}" if limit == MAX_COORDINATE else ""
        raise InputError(f"{values[~valid][0]} is not a whole number{bound}, as {what} must be")
    return wide.astype(np.int64)


def known_codes(codes: np.ndarray, count: int, what: str) -> np.ndarray:
    """Return class codes below `count` unchanged, and −1 for the source's further classes."""
    codes = whole_numbers(codes, f"a {what}")
    invalid = (codes < UNKNOWN) | (codes > _HIGHEST_CODE)
    if invalid.any():
        raise InputError(f"{codes[invalid][0]} is not a {what}")
    return np.where(codes < count, codes, UNKNOWN).astype(np.int8)


def semantic_classes(codes: np.ndarray, scheme: str) -> np.ndarray:
    """Convert codes of the `old` or the `new` scheme to indices in `SEMANTIC_CLASSES`."""
    known = known_codes(codes, len(SEMANTIC_CLASSES), "semantic code")
    return _FROM_OLD_SCHEME[known] if scheme == "old" else known


def group_rows(
    group: np.ndarray, is_leader: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's particle row, and for each particle the cluster that holds its truth.

    That is the group's own leader, or else its largest cluster. Group −1 is no particle.
    """
    ranked = np.lexsort((-sizes, ~is_leader, group))
    ranked = ranked[group[ranked] >= 0]
    groups, first = np.unique(group[ranked], return_index=True)
    rows = np.where(group >= 0, np.searchsorted(groups, group), UNKNOWN)
    return rows.astype(np.int32), ranked[first]
