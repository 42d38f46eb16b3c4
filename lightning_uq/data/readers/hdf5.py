"""What the HDF5 readers share: handles that suit worker processes, and errors that say where."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import h5py

from lightning_uq.data.event import Event
from lightning_uq.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    try:
        # Locks fail on many cluster file systems, and a reader needs none.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(
            f"{path} ({path.stat().st_size:,} bytes) cannot be read as HDF5: {error}. Give an "
            "event store or a PILArNet-M file: other formats, such as ROOT, are not read. If it "
            "is one, its download may have been cut short."
        ) from error


class EventFile(ABC):
    """Random access to the events of one file."""

    format: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self._datasets: dict[str, h5py.Dataset] = {}
        self._opened_by: int | None = None
        with open_hdf5(path) as file:
            try:
                self._length = self._inspect(file)
            except (KeyError, OSError, ValueError) as error:
                raise InputError(f"{path}: {error}") from error

    @staticmethod
    @abstractmethod
    def recognises(file: h5py.File) -> bool:
        """Whether the file is of this format."""

    @abstractmethod
    def _inspect(self, file: h5py.File) -> int:
        """Check the layout and return the number of events."""

    @abstractmethod
    def _read(self, datasets: dict[str, h5py.Dataset], entry: int) -> Event: ...

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, entry: int) -> Event:
        if not 0 <= entry < len(self):
            raise IndexError(entry)
        # An HDF5 handle must not cross a fork.
        if self._opened_by != os.getpid():
            self._datasets, self._opened_by = dict(open_hdf5(self.path)), os.getpid()
        try:
            return self._read(self._datasets, entry)
        except (KeyError, OSError, ValueError) as error:
            raise InputError(f"{self.path}, entry {entry}: {error}") from error

    def close(self) -> None:
        """Let go of the file. The next read opens it again."""
        self._datasets, self._opened_by = {}, None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_datasets": {}, "_opened_by": None}
