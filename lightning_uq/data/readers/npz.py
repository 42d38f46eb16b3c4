"""A user's own events, as the arrays of one `numpy.savez`. docs/data.md gives their names."""

from dataclasses import dataclass
from math import prod
from zipfile import ZipFile

import numpy as np

from lightning_uq.data.event import (
    MAX_COORDINATE,
    MAX_PARTICLES,
    MAX_VOXELS,
    PARTICLE_CLASSES,
    UNKNOWN,
    Event,
    Particles,
    check_energies,
    classes_of_pdg,
    majority_class,
)
from lightning_uq.data.readers.base import (
    EventFile,
    Notes,
    known_codes,
    semantic_classes,
    whole_numbers,
)
from lightning_uq.data.readers.containers import npy_header
from lightning_uq.errors import InputError

_TRUTH = ("pid", "pdg", "interaction", "primary")
_PER_VOXEL = ("energy", "event", "semantic", "fivetypes", "particle", *_TRUTH)
_USUAL_GRID = 768


@dataclass(frozen=True)
class _Arrays:
    columns: dict[str, np.ndarray]
    events: list[np.ndarray]
    grid: tuple[int, int, int]
    unread: list[str]


class NpzFile(EventFile):
    format = "npz"

    def _inspect(self) -> int:
        return len(self._open().events)

    def _open(self) -> _Arrays:
        with ZipFile(self.path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            if len(members) < len(archive.namelist()):
                found = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:12])
                raise InputError(f"two of its arrays differ only in case. Remove one of: {found}.")
            if not members.keys() >= {"coords", "energy"}:
                found = ", ".join(list(members)[:12]) or "nothing"
                raise InputError(f"the arrays 'coords' and 'energy' are needed. It holds: {found}.")
            names = [name for name in ("coords", "grid", *_PER_VOXEL) if name in members]
            columns = {name: _load(archive, members.pop(name)) for name in names}
        grid = columns.pop("grid", None)
        _check_shapes(columns)
        coords = columns["coords"] = whole_numbers(columns["coords"], "coords", MAX_COORDINATE)
        if grid is None:
            grid = np.maximum(coords.max(axis=0, initial=0) + 1, _USUAL_GRID)
        elif grid.shape not in ((), (3,)) or whole_numbers(grid, "grid", MAX_COORDINATE).min() < 1:
            raise InputError(f"grid must be the image's size on three axes, not {grid}")
        x, y, z = np.broadcast_to(grid, 3).astype(int).tolist()
        events = [np.arange(len(coords))]
        if "event" in columns:
            event = whole_numbers(columns.pop("event"), "event")
            _, sizes = np.unique(event, return_counts=True)
            events = np.split(np.argsort(event, kind="stable"), np.cumsum(sizes))[:-1]
        return _Arrays(columns, events, (x, y, z), list(members))

    def _read(self, handle: _Arrays, entry: int, notes: Notes) -> Event:
        if handle.unread and not entry:
            notes[f"arrays were not read ({', '.join(handle.unread)})"] += len(handle.unread)
        columns = {name: values[handle.events[entry]] for name, values in handle.columns.items()}
        check_energies(columns["energy"])
        semantic = particle = particles = None
        if "semantic" in columns:
            semantic = semantic_classes(columns["semantic"], "new")
        elif "fivetypes" in columns:
            semantic = semantic_classes(columns["fivetypes"], "old")
        if "particle" in columns:
            particle = _rows(whole_numbers(columns["particle"], "particle"), notes)
            particles = _particles(columns, semantic, particle)
        elif columns.keys() & {"pid", "pdg"}:
            # A class with no grouping is the class of the whole image.
            particle = np.zeros(len(columns["energy"]), np.int32)
            particles = _particles({"primary": particle + 1} | columns, semantic, particle)
        return Event(
            coords=columns["coords"].astype(np.int32),
            energy=columns["energy"].astype(np.float32),
            grid=handle.grid,
            semantic=semantic,
            particle=particle,
            particles=particles,
        )


def _load(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        shape, _, dtype = npy_header(member)
        if dtype.kind not in "biuf":
            raise InputError(f"{name} holds {dtype}, and not plain numbers. Nothing is unpickled.")
        if max(shape, default=0) > MAX_VOXELS or prod(shape) > 3 * MAX_VOXELS:
            raise InputError(
                f"{name} has shape {shape}, past the limit of {MAX_VOXELS:,} voxels a file. "
                "Spread the events over several files."
            )
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _check_shapes(columns: dict[str, np.ndarray]) -> None:
    """Check that each array has a value for each voxel. Broadcast scalars, and flatten columns."""
    coords = columns["coords"]
    if coords.ndim != 2 or coords.shape[1] != 3:
        raise InputError(f"coords has shape {coords.shape}, but 3D images need [voxels, 3]")
    for name in columns.keys() - {"coords"}:
        shape = columns[name].shape
        is_single = columns[name].size == 1 and name != "energy"
        if shape not in ((len(coords),), (len(coords), 1)) and not is_single:
            raise InputError(f"{name} has shape {shape}, but there are {len(coords):,} voxels")
        columns[name] = np.broadcast_to(columns[name].reshape(-1), len(coords))


def _rows(ids: np.ndarray, notes: Notes) -> np.ndarray:
    if ids.max(initial=0) >= MAX_PARTICLES:
        used = np.unique(ids[ids >= 0])
        notes["particles were renumbered in rising order, as their ids are large"] += len(used)
        ids = np.where(ids >= 0, np.searchsorted(used, ids), UNKNOWN)
    return np.maximum(ids, UNKNOWN).astype(np.int32)


def _particles(
    columns: dict[str, np.ndarray], semantic: np.ndarray | None, particle: np.ndarray
) -> Particles:
    count, owned = int(particle.max(initial=UNKNOWN)) + 1, particle >= 0
    truth = {}
    for name in columns.keys() & _TRUTH:
        values = whole_numbers(columns[name][owned] + 0, name, 2**31 - 1)
        truth[name] = np.full(count, UNKNOWN, np.int32)
        truth[name][particle[owned]] = values
        if (differs := truth[name][particle[owned]] != values).any():
            raise InputError(
                f"the voxels of particle {particle[owned][differs][0]} differ in their {name}. "
                "The array 'particle' must say which voxels belong together."
            )
    if "pid" in truth:
        truth["pid"] = known_codes(truth["pid"], len(PARTICLE_CLASSES), "particle class")
    elif "pdg" in truth:
        truth["pid"] = classes_of_pdg(truth["pdg"])
    if "primary" in truth:
        truth["primary"] = truth["primary"] == 1
    labels = np.full(len(particle), UNKNOWN) if semantic is None else semantic
    return Particles(shape=majority_class(particle, labels, count), **truth)
