"""Writes HDF5 files atomically, and survives a full disk.

The HDF5 library cannot recover from a failed write: it crashes when the file is closed. So it
writes through a Python file that never fails, and the error is raised once it has returned.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.files.failed_writes import WriteError
from lightning_uq.runtime.processes.signals import postponed_signals


class _UnfailingFile(io.FileIO):
    """A new file that records its first error, and from then on keeps its writes in memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, content: Any) -> int:
        start, rest = self.tell(), memoryview(content)
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        if self.error:
            self._unwritten.append((start, bytes(content)))
        return size

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for place, content in self._unwritten:
            first, stop = max(place, start), min(place + len(content), start + len(view))
            if first < stop:
                view[first - start : stop - start] = content[first - place : stop - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
        return size or 0

    def close(self) -> None:
        # NFS may report a full disk only now.
        try:
            super().close()
        except OSError as error:
            self.error = self.error or error


class Hdf5Output:
    """An HDF5 file that is being written. Change `file` only inside `with output.writing()`."""

    file: h5py.File

    def __init__(self, path: Path, disk: _UnfailingFile) -> None:
        self._path, self._disk = path, disk

    @contextmanager
    def writing(self) -> Iterator[h5py.File]:
        """Yield the file, and afterwards raise a WriteError if any write has failed."""
        # To the library, an exception from a signal handler would be a failed write too.
        with postponed_signals():
            yield self.file
        if error := self._disk.error:
            raise WriteError.of(self._path, error) from error


@contextmanager
def write_hdf5(path: Path) -> Iterator[Hdf5Output]:
    """Yield a new HDF5 file, which becomes `path` if the block succeeds."""
    with atomic(path) as draft, _UnfailingFile(draft) as disk:
        output = Hdf5Output(path, disk)
        try:
            with postponed_signals():
                output.file = h5py.File(disk, "w")
            yield output
            with output.writing() as file:
                file.close()
                disk.close()
        finally:
            # Signals are postponed again, and the first error is the one to report.
            with postponed_signals(), suppress(Exception):
                output.file.close()
