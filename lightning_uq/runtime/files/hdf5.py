"""Opens HDF5 files, and writes them atomically in a way that survives a full disk.

The HDF5 library cannot recover from a failed write: it crashes when the file is closed. So it
writes through a Python file that never fails, and the error is raised once it has returned.
"""

import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lightning_uq.runtime.columns import missing_value
from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.files.failed_writes import WriteError
from lightning_uq.runtime.processes.signals import postponed_signals


def open_for_reading(path: Path) -> h5py.File:
    """Open a file to read. It takes no lock, as locks fail on many cluster file systems."""
    # HDF5 shares a file that this process has open already, but only under the same locking.
    for locking in (False, None, True):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if "locking" not in str(error) or "don't match" not in str(error):
                raise
    return h5py.File(path, "r", locking="best-effort")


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


class Hdf5Columns:
    """A growing table, as a dataset for each column. A column may be absent from some rows.

    Args:
        group: Where the datasets go.
        chunk_rows: The rows of one chunk.
        rows: How many rows there are already, which have no column.
        uncompressed: The columns to store without compression.
    """

    def __init__(
        self, group: h5py.Group, chunk_rows: int, rows: int = 0, uncompressed: Collection[str] = ()
    ) -> None:
        self._group, self._chunk_rows, self._uncompressed = group, chunk_rows, uncompressed
        self._datasets: dict[str, h5py.Dataset] = {}
        self.rows = rows

    @property
    def names(self) -> list[str]:
        return list(self._datasets)

    def append(self, columns: Mapping[str, np.ndarray], count: int) -> None:
        first, self.rows = self.rows, self.rows + count
        for name, values in columns.items():
            if name not in self._datasets:
                self._create(name, np.zeros((0, *values.shape[1:]), values.dtype))
            elif values.dtype.kind == "f" and self._datasets[name].dtype.kind == "i":
                earlier = self._datasets[name][:].astype(np.float64)
                del self._group[name]
                self._create(name, earlier)
        for name, dataset in self._datasets.items():
            # Rows that are not written have the fill value.
            dataset.resize(self.rows, axis=0)
            if name in columns:
                dataset[first:] = columns[name]

    def _create(self, name: str, values: np.ndarray) -> None:
        packed = {"shuffle": True, "compression": "gzip", "compression_opts": 1}
        self._datasets[name] = self._group.create_dataset(
            name,
            data=values,
            maxshape=(None, *values.shape[1:]),
            chunks=(self._chunk_rows, *values.shape[1:]),
            fillvalue=missing_value(name, values.dtype),
            **({} if name in self._uncompressed else packed),
        )
