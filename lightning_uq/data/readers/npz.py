"""A user's own events, as the arrays of one `numpy.savez`. docs/data.md gives their names."""

import re
from contextlib import suppress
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
    checked_weights,
    classes_of_pdg,
    exact_integers,
    is_named_like_a_weight,
    is_variable_name,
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
from lightning_uq.runtime.columns import missing_value

_TRUTH = ("pid", "pdg", "interaction", "primary")
_OF_PARTICLES = ("particle_id", "kinetic_energy")
_PER_VOXEL = ("energy", "event", "semantic", "fivetypes", "particle", *_TRUTH)
# These may also have one value for each event.
_OF_EVENTS = ("run", "subrun", "event_id", "weight")
_USUAL_GRID = 768


@dataclass(frozen=True)
class _Arrays:
    """A file's content. `events` has the voxels of each, and all arrays have a row a voxel."""

    columns: dict[str, np.ndarray]
    of_events: dict[str, np.ndarray]
    of_particles: dict[str, np.ndarray]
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
            own = {
                name: _load(archive, members.pop(name)) for name in _OF_EVENTS if name in members
            }
            others = _load_others(archive, members)
        grid = columns.pop("grid", None)
        _check_shapes(columns)
        coords = columns["coords"] = whole_numbers(columns["coords"], "coords", MAX_COORDINATE)
        if grid is None:
            grid = np.maximum(coords.max(axis=0, initial=0) + 1, _USUAL_GRID)
        elif grid.shape not in ((), (3,)) or whole_numbers(grid, "grid", MAX_COORDINATE).min() < 1:
            raise InputError(f"grid must be the image's size on three axes, not {grid}")
        x, y, z = np.broadcast_to(grid, 3).astype(int).tolist()
        voxels, number = len(coords), None
        if "event" in columns:
            number = exact_integers(columns.pop("event"), "event")
        of_events = {name: _by_voxel(name, each, voxels, number) for name, each in own.items()}
        for name, values in of_events.items():
            is_weight = name == "weight"
            of_events[name] = checked_weights(values) if is_weight else exact_integers(values, name)
        # Runs may number their events alike.
        keys = [of_events[name] for name in ("subrun", "run") if name in of_events]
        if number is not None:
            keys.append(number)
            of_events.setdefault("event_id", number)
        by_event = _Groups(keys, np.arange(voxels))
        for name, values in of_events.items():
            if not by_event.is_constant(values):
                raise InputError(
                    f"the voxels of one event differ in their {name}. The array 'event' must say "
                    "which voxels belong together."
                )
        by_particle, of_particles = None, {}
        if others and "particle" in columns:
            particle = exact_integers(columns["particle"], "particle")
            by_particle = _Groups([particle, *keys], np.flatnonzero(particle >= 0))
        elif others and columns.keys() & {"pid", "pdg"}:
            by_particle = by_event
        for key, (name, given) in others.items():
            with suppress(InputError):
                values = _by_voxel(name, given, voxels, number)
                if name not in _OF_PARTICLES and by_event.is_constant(values):
                    of_events[name] = values
                elif by_particle and by_particle.is_constant(values):
                    of_particles[name] = values
                else:
                    continue
                del members[key]
        events = by_event.members() if voxels or number is None else []
        return _Arrays(columns, of_events, of_particles, events, (x, y, z), list(members))

    def _read(self, handle: _Arrays, entry: int, notes: Notes) -> Event:
        if handle.unread and not entry:
            notes[f"arrays were not read ({', '.join(handle.unread)})"] += len(handle.unread)
        if "weight" not in handle.of_events:
            for name in filter(is_named_like_a_weight, [*handle.of_events, *handle.of_particles]):
                notes[f"events are not weighted by '{name}'. For that, name it 'weight'"] += 1
        voxels = handle.events[entry]
        columns = {name: values[voxels] for name, values in handle.columns.items()}
        more = {name: values[voxels] for name, values in handle.of_particles.items()}
        scalars = {name: each[voxels[0]] for name, each in handle.of_events.items() if len(voxels)}
        check_energies(columns["energy"])
        semantic = particle = particles = None
        if "semantic" in columns:
            semantic = semantic_classes(columns["semantic"], "new")
        elif "fivetypes" in columns:
            semantic = semantic_classes(columns["fivetypes"], "old")
        if "particle" in columns:
            particle, ids = _rows(exact_integers(columns["particle"], "particle"), notes)
            particles = _particles(columns, semantic, particle, more, ids)
        elif columns.keys() & {"pid", "pdg"}:
            # A class with no grouping is the class of the whole image.
            particle = np.zeros(len(columns["energy"]), np.int32)
            particles = _particles({"primary": particle + 1} | columns, semantic, particle, more)
        return Event(
            coords=columns["coords"].astype(np.int32),
            energy=columns["energy"].astype(np.float32),
            grid=handle.grid,
            semantic=semantic,
            particle=particle,
            particles=particles,
            **{name: scalars.pop(name, None) for name in _OF_EVENTS},
            variables=scalars,
        )


class _Groups:
    """Voxels grouped by equal keys, in rising order. The last key is sorted by first."""

    def __init__(self, keys: list[np.ndarray], voxels: np.ndarray) -> None:
        self._order = voxels[np.lexsort([key[voxels] for key in keys])] if keys else voxels
        self._is_boundary = np.zeros(max(len(voxels) - 1, 0), bool)
        for key in keys:
            self._is_boundary |= self._changes(key)

    def members(self) -> list[np.ndarray]:
        return np.split(self._order, np.flatnonzero(self._is_boundary) + 1)

    def is_constant(self, values: np.ndarray) -> bool:
        return not (self._changes(values) & ~self._is_boundary).any()

    def _changes(self, values: np.ndarray) -> np.ndarray:
        ordered = values[self._order]
        is_nan = np.isnan(ordered)
        return (ordered[1:] != ordered[:-1]) & ~(is_nan[1:] & is_nan[:-1])


def _load_others(archive: ZipFile, members: dict[str, str]) -> dict[str, tuple[str, np.ndarray]]:
    """Return the name and values of each further array that could be a variable."""
    others: dict[str, tuple[str, np.ndarray]] = {}
    for key, member in members.items():
        name = key if key in _OF_PARTICLES else re.sub(r"(?a)\W", "_", member.removesuffix(".npy"))
        is_taken = any(name == earlier for earlier, _ in others.values())
        if (name in _OF_PARTICLES or is_variable_name(name)) and not is_taken:
            # What is not an array of numbers is only noted as unread.
            with suppress(InputError, ValueError):
                others[key] = name, _load(archive, member)
    return others


def _by_voxel(name: str, values: np.ndarray, voxels: int, event: np.ndarray | None) -> np.ndarray:
    """Spread an array over the voxels. It has a value for each, for each event, or for all."""
    if values.size == 1 or values.shape in ((voxels,), (voxels, 1)):
        return np.broadcast_to(values.reshape(-1), voxels)
    # Unless the events rise, their order in the file and in rising order would differ.
    if event is not None and (event[1:] >= event[:-1]).all():
        numbers, index = np.unique(event, return_inverse=True)
        if values.shape in (numbers.shape, (*numbers.shape, 1)):
            return values.reshape(-1)[index]
    raise InputError(
        f"{name} has shape {values.shape}. Give a value for each of the {voxels:,} voxels, or one "
        "for each event if the array 'event' is in rising order."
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


def _rows(ids: np.ndarray, notes: Notes) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's row among the particles, and each row's id."""
    used = np.arange(min(ids.max(initial=UNKNOWN), MAX_PARTICLES) + 1)
    if len(used) > MAX_PARTICLES:
        used = np.unique(ids[ids >= 0])
        notes["particles were renumbered in rising order, as their ids are large"] += len(used)
        ids = np.where(ids >= 0, np.searchsorted(used, ids), UNKNOWN)
    return np.maximum(ids, UNKNOWN).astype(np.int32), used


def _particles(
    columns: dict[str, np.ndarray],
    semantic: np.ndarray | None,
    particle: np.ndarray,
    more: dict[str, np.ndarray],
    ids: np.ndarray | None = None,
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
    variables = {}
    for name, values in more.items():
        dtype = np.dtype(np.float64 if values.dtype.kind == "f" else np.int64)
        variables[name] = np.full(count, missing_value(name, dtype), dtype)
        variables[name][particle[owned]] = values[owned]
    if "kinetic_energy" in variables:
        truth["kinetic_energy"] = np.nan_to_num(variables.pop("kinetic_energy"), nan=UNKNOWN)
    if "particle_id" in variables:
        ids = np.nan_to_num(variables.pop("particle_id"), nan=UNKNOWN)
    shape = majority_class(particle, labels, count)
    return Particles(shape=shape, **truth, particle_id=ids, variables=variables)
