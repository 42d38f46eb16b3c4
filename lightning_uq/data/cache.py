"""A task's inputs, made once for each file and setting, then mapped from disk."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lightning_uq.data.event import Event, image_digest
from lightning_uq.data.fingerprint import DataFile, digest_of
from lightning_uq.data.readers import open_file
from lightning_uq.errors import InputError
from lightning_uq.files import build_once
from lightning_uq.progress import progress

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Trait:
    """A way in which inputs can differ that should match between training and testing."""

    name: str
    values: tuple[str, str]


class Converter(Protocol):
    """Turns an event into a task's arrays. One of them is `label`, with a row for each item.

    Attributes:
        identity: All that the arrays depend on, with a revision to raise when the code changes.
        columns: The type of one row of each array.
        trait: What `has_trait` chooses between, if anything.
    """

    identity: Any
    columns: dict[str, np.dtype]
    trait: Trait | None

    def convert(self, event: Event) -> Arrays: ...

    def has_trait(self, event: Event) -> bool: ...


class CachedEvents:
    """The arrays of every entry of one file."""

    def __init__(self, file: DataFile, converter: Converter, cache: Path) -> None:
        self._types = converter.columns
        self._folder = cache / "inputs" / digest_of([file.sha256, converter.identity])
        # A scratch disk's purge takes old files and leaves their folders.
        needed = [self._folder / name for name in (*self._types, "events.npy")]
        if self._folder.exists() and not all(path.exists() for path in needed):
            shutil.rmtree(self._folder)
        build_once(self._folder, partial(_build, file.path, converter))
        self.summary = np.load(self._folder / "events.npy")
        self._bounds = np.pad(self.summary["rows"].cumsum(axis=0), [(1, 0), (0, 0)])
        self._columns: Arrays = {}

    def __getitem__(self, entry: int) -> Arrays:
        self._columns = self._columns or self._map()
        spans = zip(self._columns.items(), *self._bounds[entry : entry + 2].tolist(), strict=True)
        return {name: column[first:stop] for (name, column), first, stop in spans}

    def __getstate__(self) -> dict[str, object]:
        # A worker process maps the files itself, where pickling would copy them.
        return self.__dict__ | {"_columns": {}}

    def _map(self) -> Arrays:
        return {
            name: np.asarray(np.memmap(self._folder / name, dtype, "r", shape=(rows,)))
            if rows
            else np.zeros(0, dtype)
            for (name, dtype), rows in zip(self._types.items(), self._bounds[-1], strict=True)
        }


def _build(path: Path, converter: Converter, folder: Path) -> None:
    events, columns = open_file(path), converter.columns
    facts = [("rows", "<i8", (len(columns),)), ("scored", "<i8"), ("image", "<i8"), ("trait", "?")]
    summary = np.zeros(len(events), facts)
    with ExitStack() as stack:
        outputs = {name: stack.enter_context((folder / name).open("wb")) for name in columns}
        for entry in progress(range(len(events)), label=f"reading {path.name}", unit="event"):
            event = events[entry]
            try:
                arrays = converter.convert(event)
            except InputError as error:
                raise InputError(f"{path}, entry {entry}: {error}") from error
            for name, dtype in columns.items():
                outputs[name].write(arrays[name].astype(dtype.base).tobytes())
            rows = [len(arrays[name]) for name in columns]
            scored = np.count_nonzero(arrays["label"] >= 0)
            summary[entry] = rows, scored, image_digest(event), converter.has_trait(event)
    np.save(folder / "events.npy", summary)
