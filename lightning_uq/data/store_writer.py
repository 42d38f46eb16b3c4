"""Writes the project's own event file. docs/formats.md gives the layout."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.data.event import Event
from lightning_uq.data.readers.store import FORMAT, VERSION
from lightning_uq.errors import InputError
from lightning_uq.runtime.files.hdf5 import write_hdf5

_CHUNK_ROWS = {"events": 256, "voxels": 2048, "particles": 128}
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
    "particle_id": "<i8",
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

    Args:
        path: The file to write. One that exists is replaced.
        events: What to store.
        provenance: Facts about the events' origin, kept as attributes of the file.
    """
    count = 0
    with write_hdf5(Path(path)) as output:
        with output.writing() as file:
            file.attrs.update({**(provenance or {}), "format": FORMAT, "format_version": VERSION})
        for event in events:
            if not count:
                has_lengths = event.path_length is not None
            tables = _tables(_with_path_lengths(event, has_lengths))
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
            count += 1
    return count


def _with_path_lengths(event: Event, wanted: bool) -> Event:
    """Make the event agree with a store's first. A length of 0 is unknown, and is estimated."""
    if wanted == (event.path_length is not None):
        return event
    return replace(event, path_length=np.zeros(len(event), np.float32) if wanted else None)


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


def _tables(event: Event) -> dict[str, np.ndarray]:
    # Neighbouring voxels differ little, so their steps compress far better than their positions.
    steps = np.diff(event.coords.astype(np.int16), axis=0, prepend=np.zeros((1, 3), np.int16))
    optional = {name: getattr(event, name) for name in ("semantic", "particle", "path_length")}
    voxels = {"step": steps, "energy": event.energy}
    voxels |= {name: values for name, values in optional.items() if values is not None}
    tables = {"voxels": _records(voxels)}
    if event.particles is not None:
        tables["particles"] = _records(event.particles.columns())
    return tables


def _records(columns: dict[str, np.ndarray]) -> np.ndarray:
    dtype = np.dtype([(name, _COLUMN_TYPES[name]) for name in columns])
    return np.rec.fromarrays(list(columns.values()), dtype=dtype).view(np.ndarray).view(dtype)
