"""Writes the project's own event file. docs/formats.md gives the layout."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.data.readers.store import (
    EVENT_COLUMNS,
    FORMAT,
    OPTIONAL_TRUTH,
    PARTICLE_COLUMNS,
    VERSION,
)
from lightning_uq.errors import InputError
from lightning_uq.runtime.files.hdf5 import Hdf5Columns, write_hdf5

_CHUNK_ROWS = {"events": 256, "voxels": 2048, "particles": 128}
_COLUMN_ROWS = 512
_COLUMN_TYPES = {
    "step": ("<i2", 3),
    "energy": "<f4",
    "semantic": "i1",
    "particle": "<i2",
    "shape": "i1",
    "pid": "i1",
    "interaction": "<i4",
    "primary": "u1",
    "start": ("<f4", 3),
    "end": ("<f4", 3),
    "pdg": "<i4",
    "kinetic_energy": "<f4",
    "path_length": "<f2",
}
_INDEX_TYPE = np.dtype([("voxels", "<i8", 2), ("particles", "<i8", 2), ("grid", "<i4", 3)])


def write_events(
    path: str | os.PathLike[str],
    events: Iterable[Event],
    *,
    provenance: Mapping[str, str | int] | None = None,
) -> int:
    """Write an event store, streaming and atomically, and return the number of events.

    Voxels keep their order and energies are float32. All events must carry the same labels.
    They may differ in their ids, weights and variables.

    Args:
        path: The file to write. One that exists is replaced.
        events: What to store.
        provenance: Facts about the events' origin, kept as attributes of the file.
    """
    count = 0
    with write_hdf5(Path(path)) as output:
        with output.writing() as file:
            file.attrs.update({**(provenance or {}), "format": FORMAT, "format_version": 1})
        optional = _OptionalColumns(output.file)
        for event in events:
            if not count:
                has_lengths = event.path_length is not None
                has_energies = getattr(event.particles, "kinetic_energy", None) is not None
            tables, columns = _tables(_with_path_lengths(event, has_lengths), has_energies)
            layout = {name: rows.dtype for name, rows in tables.items()}
            with output.writing() as file:
                if not count:
                    first_layout = layout
                    dtypes = layout | {"events": _INDEX_TYPE}
                    datasets = {name: _new_table(file, name, dtypes[name]) for name in dtypes}
                if layout != first_layout:
                    raise InputError(f"event {count} does not carry the same labels as event 0")
                index = np.zeros(1, _INDEX_TYPE)
                index["grid"] = event.grid
                for name, rows in tables.items():
                    index[name] = _append(datasets[name], rows)
                _append(datasets["events"], index)
                scalars = {name: np.array([value]) for name, value in event.scalars().items()}
                scalars |= {"is_measured": np.ones(1, np.int64)} if event.is_measured else {}
                optional.write(EVENT_COLUMNS, scalars, count, count + 1)
                optional.write(PARTICLE_COLUMNS, columns, *index["particles"][0].tolist())
            count += 1
    return count


def _with_path_lengths(event: Event, wanted: bool) -> Event:
    """Make the event agree with a store's first. A length of 0 is unknown, and is estimated."""
    if wanted == (event.path_length is not None):
        return event
    return replace(event, path_length=np.zeros(len(event), np.float32) if wanted else None)


class _OptionalColumns:
    """The groups of version 2. A store that needs none keeps version 1, for earlier releases."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._groups: dict[str, Hdf5Columns] = {}

    def write(self, group: str, columns: dict[str, np.ndarray], first: int, stop: int) -> None:
        if columns and group not in self._groups:
            self._file.attrs["format_version"] = VERSION
            self._groups[group] = Hdf5Columns(self._file.create_group(group), _COLUMN_ROWS, first)
        if group in self._groups:
            self._groups[group].append(columns, stop - first)


def _new_table(file: h5py.File, name: str, dtype: np.dtype) -> h5py.Dataset:
    chunks = (_CHUNK_ROWS[name],)
    return file.create_dataset(
        name, (0,), dtype, maxshape=(None,), chunks=chunks, shuffle=True, compression="gzip"
    )


def _append(table: h5py.Dataset, rows: np.ndarray) -> tuple[int, int]:
    first = len(table)
    table.resize((first + len(rows),))
    table[first:] = rows
    return first, first + len(rows)


def _tables(event: Event, has_energies: bool) -> tuple[dict[str, np.ndarray], ...]:
    """Return the event's rows of each table, and its particles' columns that are in no table."""
    # Neighbouring voxels differ little, so their steps compress far better than their positions.
    steps = np.diff(event.coords.astype(np.int16), axis=0, prepend=np.zeros((1, 3), np.int16))
    optional = {name: getattr(event, name) for name in ("semantic", "particle", "path_length")}
    voxels = {"step": steps, "energy": event.energy}
    voxels |= {name: values for name, values in optional.items() if values is not None}
    tables = {"voxels": _records(voxels)}
    if event.particles is None:
        return tables, {}
    truth = event.particles.columns()
    apart = {name: truth.pop(name) for name in OPTIONAL_TRUTH if name in truth}
    if has_energies:
        unknown = np.full(len(event.particles), UNKNOWN)
        truth["kinetic_energy"] = apart.pop("kinetic_energy", unknown)
    return tables | {"particles": _records(truth)}, apart | {**event.particles.variables}


def _records(columns: dict[str, np.ndarray]) -> np.ndarray:
    dtype = np.dtype([(name, _COLUMN_TYPES[name]) for name in columns])
    return np.rec.fromarrays(list(columns.values()), dtype=dtype).view(np.ndarray).view(dtype)
