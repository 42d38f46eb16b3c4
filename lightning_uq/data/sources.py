"""From what a user names (a file, folder, glob or list) to events."""

import glob
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import overload

from lightning_uq.data.event import Event
from lightning_uq.data.readers import open_file
from lightning_uq.errors import InputError

Location = str | os.PathLike[str]

_SUFFIXES = (".h5", ".hdf5")
_SAMPLE_FOLDER = Path(__file__).parent / "sample"


def sample_path(kind: str) -> Path:
    """The bundled demonstration sample of `multi` or `single` events."""
    if kind not in ("multi", "single"):
        raise InputError(f"the bundled samples are 'multi' and 'single', not '{kind}'")
    return _SAMPLE_FOLDER / f"{kind}.h5"


def find_files(path: Location | Sequence[Location]) -> list[Path]:
    """The data files at one or more locations, each once, in the order named."""
    locations = [path] if isinstance(path, str | os.PathLike) else path
    if not locations:
        raise InputError("the list of data files is empty")
    files: dict[Path, Path] = {}
    for location in locations:
        for file in _expand(Path(location).expanduser()):
            files.setdefault(file.resolve(), Path(os.path.normpath(file.absolute())))
    return list(files.values())


def _expand(location: Path) -> Iterator[Path]:
    if location.exists():
        matches = [location]
    else:
        found = glob.glob(str(location), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        matches = sorted(Path(match) for match in found if not match.endswith("_points.npy"))
    if not matches:
        raise InputError(
            f"{location}: no such file or folder. Name a file, a folder, a glob such as "
            "'data/*.h5', or a list such as [a.h5,b.h5]."
        )
    for match in matches:
        yield from _search(match) if match.is_dir() else [match]


def _search(folder: Path) -> list[Path]:
    # Unlike Path.rglob, glob follows linked folders and leaves out hidden files.
    names = glob.glob("**/*", root_dir=folder, recursive=True)  # noqa: PTH207
    files = sorted(folder / name for name in names if name.lower().endswith(_SUFFIXES))
    # An output folder may lie among the data.
    files = [file for file in files if not file.with_name("run.json").exists()]
    if not files:
        raise InputError(f"{folder} holds no {' or '.join(_SUFFIXES)} file")
    return files


class Events(Sequence[Event]):
    """Every entry of some files, empty ones too, read on demand."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = [open_file(path) for path in paths]
        self._starts = [0, *accumulate(len(file) for file in self._files)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [self[entry] for entry in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"event {index} of {len(self)}")
        index = int(index) % len(self)
        file = bisect_right(self._starts, index) - 1
        return self._files[file][index - self._starts[file]]


def open_events(path: Location | Sequence[Location]) -> Sequence[Event]:
    """The events of a file, folder, glob or list of these, with random access.

    The format is found from each file's content. Nothing is read until it is asked for.
    """
    return Events(find_files(path))
