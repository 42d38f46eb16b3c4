"""A task's inputs, made once for each file and setting, and read from disk an event at a time.

A file is cached in shards, which are built in parallel and kept when the work is interrupted.
"""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lightning_uq.data.event_files import entry_chunks
from lightning_uq.data.inputs.converter import (
    Arrays,
    Converter,
    Transform,
    concat_stats,
    convert_event,
)
from lightning_uq.data.inputs.metadata import METADATA_COLUMNS
from lightning_uq.data.loading.fingerprint import DataFile, digest_of
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.runtime.files import build_once, read_json, write_array, write_json
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress

# Raise this whenever the layout here changes, or a reader or a shift would give other events.
_REVISION = 3
_PARTS = ("arrays", "rows.npy", "facts.npy", "notes.json")


@dataclass(frozen=True)
class _Shard:
    file: DataFile
    entries: Sequence[int]
    converter: Converter
    transform: Transform | None
    folder: Path

    def is_complete(self) -> bool:
        return all((self.folder / name).exists() for name in _PARTS)

    def build(self) -> int:
        # A scratch disk's purge takes old files and leaves their folders.
        if self.folder.exists() and not self.is_complete():
            shutil.rmtree(self.folder, ignore_errors=True)
        with build_once(self.folder) as draft:
            if draft:
                self._fill(draft)
        return len(self.entries)

    def _fill(self, folder: Path) -> None:
        reader, rows, stats = self.file.reader, [], []
        notes: Notes = Counter()
        with (folder / "arrays").open("wb") as output:
            for entry in self.entries:
                event = reader.read(entry, notes)
                with add_file_to_errors(reader.path, entry):
                    self.converter.check_labels(event)
                    arrays, row = convert_event(self.converter, event, notes, self.transform)
                output.writelines(values.tobytes() for values in arrays.values())
                rows.append([len(values) for values in arrays.values()])
                stats.append(row)
        reader.close()
        write_array(folder / "rows.npy", np.array(rows, "<i4"))
        write_array(folder / "facts.npy", concat_stats(stats))
        write_json(folder / "notes.json", {reason: int(n) for reason, n in notes.items() if n})


class CachedEvents:
    """The cached arrays of all events of some files, or of their `entries`, by a running index.

    Attributes:
        stats: A row for each event, from `convert_event`.
        notes: Counts of what the readers and the converter left out, by reason.
    """

    def __init__(
        self,
        files: Sequence[DataFile],
        converter: Converter,
        cache: Path,
        workers: int | None,
        entries: Sequence[list[int]] | None = None,
        transform: Transform | None = None,
    ) -> None:
        shards = []
        for number, file in enumerate(files):
            chosen = range(file.events) if entries is None else entries[number]
            identity = [_REVISION, file.identity, converter.identity]
            identity += [] if entries is None else [chosen]
            identity += [transform.identity] if transform else []
            home = cache / "inputs" / digest_of(identity)
            shards += [
                _Shard(file, chosen[s.start : s.stop], converter, transform, home / str(s.start))
                for s in entry_chunks(len(chosen))
            ]
        missing = [shard for shard in shards if not shard.is_complete()]
        total = sum(len(shard.entries) for shard in missing)
        with progress(label="building inputs", unit="event", total=total) as bar:
            for events in map_on_cores(_Shard.build, missing, workers):
                bar.update(events)

        self._types = converter.columns | METADATA_COLUMNS
        self._folders = [shard.folder for shard in shards]
        self._starts = np.cumsum([0, *(len(shard.entries) for shard in shards)])
        none = np.zeros((0, len(self._types)), "<i4")
        self._rows = np.concatenate([none, *(np.load(f / "rows.npy") for f in self._folders)])
        row_bytes = np.array([dtype.itemsize for dtype in self._types.values()])
        self._offsets = np.pad((self._rows @ row_bytes).cumsum(), (1, 0))
        self.stats = concat_stats([np.load(folder / "facts.npy") for folder in self._folders])
        self.notes: Notes = Counter()
        for folder in self._folders:
            self.notes.update(read_json(folder / "notes.json"))

    def __getitem__(self, event: int) -> Arrays:
        shard = int(self._starts.searchsorted(event, side="right")) - 1
        first, stop = self._offsets[event : event + 2].tolist()
        # No mapping and no open handle: memory stays flat, and any process may read.
        with (self._folders[shard] / "arrays").open("rb") as file:
            file.seek(first - self._offsets[self._starts[shard]])
            content = file.read(stop - first)
        if len(content) != stop - first:
            raise OSError(f"{self._folders[shard]} is cut short. Delete it, and run again.")
        arrays, place, counts = {}, 0, self._rows[event].tolist()
        for (name, dtype), rows in zip(self._types.items(), counts, strict=True):
            arrays[name] = np.frombuffer(content, dtype, rows, place)
            place += rows * dtype.itemsize
        return arrays
