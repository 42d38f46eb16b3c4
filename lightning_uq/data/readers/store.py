"""Reads the project's own event file. docs/formats.md gives the layout."""

from typing import Any

import h5py
import numpy as np

from lightning_uq.data.event import (
    EVENT_IDS,
    UNKNOWN,
    Event,
    Particles,
    check_particle_count,
    check_voxel_count,
)
from lightning_uq.data.readers.base import EventFile, Notes
from lightning_uq.data.readers.containers import open_hdf5
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.data.readers.tables import Table
from lightning_uq.errors import InputError

FORMAT = "lightning_uq.events"
VERSION = 2
# The groups of version 2. Each has a dataset for each column that not all stores have.
EVENT_COLUMNS, PARTICLE_COLUMNS = "event_columns", "particle_columns"
# The fields of `Particles` that the events of one store need not all have.
OPTIONAL_TRUTH = ("particle_id", "kinetic_energy")

_TABLES = ("events", "voxels", "particles")


class StoreFile(EventFile):
    format = "store"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return str(file.attrs.get("format")) == FORMAT

    def _inspect(self) -> int:
        with open_hdf5(self.path) as file:
            if (version := file.attrs["format_version"]) > VERSION:
                raise InputError(f"store format {version} is newer than this release; upgrade")
            self.linked = linked_files(file, (*_TABLES, EVENT_COLUMNS, PARTICLE_COLUMNS))
            # A store of no events has no tables.
            return len(file["events"]) if len(file) else 0

    def _open(self) -> dict[str, Any]:
        file = open_hdf5(self.path)
        tables = {name: Table(file[name]) for name in _TABLES if name in file}
        return tables | {
            group: {name: Table(column) for name, column in file.get(group, {}).items()}
            for group in (EVENT_COLUMNS, PARTICLE_COLUMNS)
        }

    def _read(self, handle: dict[str, Any], entry: int, notes: Notes) -> Event:
        (index,) = handle["events"].rows(entry, entry + 1)
        first, stop = index["voxels"].tolist()
        check_voxel_count(stop - first)
        voxels = handle["voxels"].columns(first, stop)
        particles = None
        if "particles" in handle:
            first, stop = index["particles"].tolist()
            check_particle_count(stop - first)
            truth = handle["particles"].columns(first, stop)
            if "primary" in truth:
                truth["primary"] = truth["primary"].astype(bool)
            more = {name: each.rows(first, stop) for name, each in handle[PARTICLE_COLUMNS].items()}
            truth |= {name: more.pop(name) for name in OPTIONAL_TRUTH if name in more}
            if "kinetic_energy" in handle[PARTICLE_COLUMNS]:
                truth["kinetic_energy"] = np.nan_to_num(truth["kinetic_energy"], nan=UNKNOWN)
            particles = Particles(**truth, variables=more)
        return Event(
            coords=np.cumsum(voxels["step"], axis=0, dtype=np.int16).astype(np.int32),
            energy=voxels["energy"],
            grid=tuple(index["grid"].tolist()),
            semantic=voxels.get("semantic"),
            particle=voxels["particle"].astype(np.int32) if "particle" in voxels else None,
            particles=particles,
            path_length=voxels["path_length"].astype("f4") if "path_length" in voxels else None,
            **_event_fields(handle[EVENT_COLUMNS], entry),
        )


def _event_fields(columns: dict[str, Table], entry: int) -> dict[str, Any]:
    values = {name: column.rows(entry, entry + 1).item() for name, column in columns.items()}
    ids = {name: values.pop(name, UNKNOWN) for name in EVENT_IDS}
    known = {name: number for name, number in ids.items() if number != UNKNOWN}
    known["is_measured"] = values.pop("is_measured", 0) == 1
    return known | {"weight": values.pop("weight", None), "variables": values}
