"""The project's own event file. docs/formats.md gives the layout."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.data.event import Event, Particles, check_particle_count, check_voxel_count
from lightning_uq.data.readers.base import EventFile, Notes
from lightning_uq.data.readers.containers import open_hdf5
from lightning_uq.data.readers.tables import Table
from lightning_uq.errors import InputError
from lightning_uq.runtime.files import atomic

_FORMAT = "lightning_uq.events"
_VERSION = 1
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
}
_INDEX_TYPE = np.dtype([("voxels", "<i8", 2), ("particles", "<i8", 2), ("grid", "<i4", 3)])


class StoreFile(EventFile):
    format = "store"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return str(file.attrs.get("format")) == _FORMAT

    def _inspect(self) -> int:
        with open_hdf5(self.path) as file:
            if (version := file.attrs["format_version"]) > _VERSION:
                raise InputError(f"store format {version} is newer than this release; upgrade")
            # A store of no events has no tables.
            return len(file["events"]) if len(file) else 0

    def _open(self) -> dict[str, Table]:
        return {name: Table(dataset) for name, dataset in open_hdf5(self.path).items()}

    def _read(self, handle: dict[str, Table], entry: int, notes: Notes) -> Event:
        (index,) = handle["events"].rows(entry, entry + 1)
        first, stop = index["voxels"].tolist()
        check_voxel_count(stop - first)
        voxels = _columns(handle["voxels"].rows(first, stop))
        particles = None
        if "particles" in handle:
            first, stop = index["particles"].tolist()
            check_particle_count(stop - first)
            truth = _columns(handle["particles"].rows(first, stop))
            if "primary" in truth:
                truth["primary"] = truth["primary"].astype(bool)
            particles = Particles(**truth)
        return Event(
            coords=np.cumsum(voxels["step"], axis=0, dtype=np.int16).astype(np.int32),
            energy=voxels["energy"],
            grid=tuple(index["grid"].tolist()),
            semantic=voxels.get("semantic"),
            particle=voxels["particle"].astype(np.int32) if "particle" in voxels else None,
            particles=particles,
        )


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
    with atomic(Path(path)) as draft, h5py.File(draft, "w", locking=False) as file:
        file.attrs.update({**(provenance or {}), "format": _FORMAT, "format_version": _VERSION})
        for event in events:
            tables = _tables(event)
            layout = {name: rows.dtype for name, rows in tables.items()}
            if not count:
                first_layout = layout
                dtypes = layout | {"events": _INDEX_TYPE}
                datasets = {name: _new_table(file, name, dtype) for name, dtype in dtypes.items()}
            if layout != first_layout:
                raise InputError(f"event {count} does not carry the same labels as event 0")
            index = np.zeros(1, _INDEX_TYPE)
            index["grid"] = event.grid
            for name, rows in tables.items():
                index[name] = _append(datasets[name], rows)
            _append(datasets["events"], index)
            count += 1
    return count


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
    labels = {"semantic": event.semantic, "particle": event.particle}
    voxels = {"step": steps, "energy": event.energy}
    voxels |= {name: values for name, values in labels.items() if values is not None}
    tables = {"voxels": _records(voxels)}
    if event.particles is not None:
        tables["particles"] = _records(event.particles.columns())
    return tables


def _records(columns: dict[str, np.ndarray]) -> np.ndarray:
    dtype = np.dtype([(name, _COLUMN_TYPES[name]) for name in columns])
    return np.rec.fromarrays(list(columns.values()), dtype=dtype).view(np.ndarray).view(dtype)


def _columns(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name].copy() for name in records.dtype.names or ()}
