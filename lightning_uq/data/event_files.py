"""Finds the data files that a user names (a file, folder, glob or list), and opens them."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from lightning_uq.data.event import Event
from lightning_uq.data.readers import open_files
from lightning_uq.data.readers.base import EventFile, Notes
from lightning_uq.data.readers.containers import is_hdf5_or_root
from lightning_uq.data.readers.products import Products
from lightning_uq.errors import InputError

Location = str | os.PathLike[str]

_SUFFIXES = (".h5", ".hdf5", ".root", ".npz")
_MAX_OPEN_FILES = 32
_MIN_CHUNK, _MAX_CHUNKS = 50, 128
_SAMPLE_FOLDER = Path(__file__).parent / "sample"


def sample_path(kind: str) -> Path:
    """Return the path of the bundled demonstration sample of `multi` or `single` events."""
    if kind not in ("multi", "single"):
        raise InputError(f"the bundled samples are 'multi' and 'single', not '{kind}'")
    return _SAMPLE_FOLDER / f"{kind}.h5"


def locations_of(path: Location | Sequence[Location]) -> list[str]:
    """Return one path, or a sequence of paths, as a list of strings."""
    return [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]


def find_files(path: Location | Sequence[Location], pattern: str | None = None) -> list[Path]:
    """Return the data files at one or more locations, each once, in the order named.

    In a folder, they are those that match `pattern`, or else those that can hold events.
    """
    locations = locations_of(path)
    if not locations:
        raise InputError("the list of data files is empty")
    files: dict[Path, Path] = {}
    for location in locations:
        for file in _expand(Path(location).expanduser(), pattern):
            files.setdefault(file.resolve(), Path(os.path.normpath(file.absolute())))
    return list(files.values())


def _expand(location: Path, pattern: str | None) -> Iterator[Path]:
    if location.exists():
        matches = [location]
    else:
        found = glob.glob(str(location), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        matches = sorted(Path(match) for match in found if not match.endswith("_points.npy"))
    if not matches:
        raise InputError(
            f"{location}: no such file or folder. Name a file, a folder, a glob such as "
            "'data/*.h5', or a list such as [a.h5,b.h5]. Quote a name with spaces."
        )
    for match in matches:
        yield from _search(match, pattern) if match.is_dir() else [match]


def _search(folder: Path, pattern: str | None) -> list[Path]:
    # Unlike Path.rglob, glob follows linked folders and leaves out hidden files.
    names = glob.glob(f"**/{pattern or '*'}", root_dir=folder, recursive=True)  # noqa: PTH207
    files = sorted(folder / name for name in names if _is_data(folder / name, bool(pattern)))
    if not files:
        wanted = pattern or f"{', '.join(_SUFFIXES)} or other HDF5 or ROOT"
        raise InputError(f"{folder} holds no {wanted} file")
    return files


def _is_data(path: Path, is_named: bool) -> bool:
    # An output folder may lie among the data.
    if path.is_dir() or path.with_name("run.json").exists():
        return False
    # A failed download still has a data suffix. Keep it, so that opening it reports the fault.
    return is_named or path.suffix.lower() in _SUFFIXES or is_hdf5_or_root(path)


def entry_chunks(events: int) -> list[range]:
    """Split a file's entries into chunks that several processes can work on."""
    size = max(_MIN_CHUNK, -(-events // _MAX_CHUNKS))
    return [range(events)[first : first + size] for first in range(0, events, size)]


class Events(Sequence[Event]):
    """A sequence of all the events of some files, empty ones too, read on demand."""

    def __init__(self, paths: Sequence[Path], products: Products | None = None) -> None:
        self.files = open_files(paths, products)
        self._starts = np.cumsum([0, *map(len, self.files)])
        self._open: dict[int, EventFile] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [self[entry] for entry in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"event {index} of {len(self)}")
        return self.read(int(index) % len(self), Counter())

    def locate(self, index: Any) -> tuple[Any, Any]:
        """Return the index in `files` and the entry in that file, of one event or an array."""
        file = self._starts.searchsorted(index, side="right") - 1
        return file, index - self._starts[file]

    def read(self, index: int, notes: Notes) -> Event:
        file, entry = map(int, self.locate(index))
        self._open[file] = self.files[file]
        if len(self._open) > _MAX_OPEN_FILES:
            self._open.pop(next(iter(self._open))).close()
        return self.files[file].read(entry, notes)


def open_events(
    path: Location | Sequence[Location], *, products: Products | None = None
) -> Sequence[Event]:
    """Open the events of a file, folder, glob or list of these, with random access.

    The format is found from each file's content. Nothing is read until it is asked for.

    Args:
        path: A file, folder or glob, or a list of these.
        products: For larcv files, the products to read where their names leave a doubt.
    """
    return Events(find_files(path), products)
