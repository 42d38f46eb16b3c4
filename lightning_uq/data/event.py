"""The `Event` class: one sparse 3D image with its labels, from any reader or the simulator."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np

from lightning_uq.errors import InputError


class Semantic(IntEnum):
    SHOWER = 0
    TRACK = 1
    MICHEL = 2
    DELTA = 3
    LOW_ENERGY = 4


SEMANTIC_CLASSES = tuple(shape.name.lower() for shape in Semantic)
PARTICLE_CLASSES = ("photon", "electron", "muon", "pion", "proton")
UNKNOWN = -1

MAX_VOXELS = 10_000_000
MAX_PARTICLES = 30_000
MAX_COORDINATE = 2**15 - 1
# It allows for energies in eV or in electrons, and its square still fits in float32.
MAX_ENERGY = 1e12

EVENT_IDS = ("run", "subrun", "event_id")
# The columns that the outputs have already. A variable may not take one of these names.
RESERVED_NAMES = frozenset(
    {
        *(*EVENT_IDS, "particle_id", "weight", "kinetic_energy", "valid"),
        *("file", "files", "event", "item", "label", "energy", "predicted", "probs", "raw_probs"),
        *("entropy", "aleatoric", "epistemic", "detector", "vacuity", "significance", "novelty_p"),
        *("calibrated_probs", "prediction_set", "is_measured"),
    }
)

_CLASS_OF_PDG = {22: 0, 11: 1, -11: 1, 13: 2, -13: 2, 211: 3, -211: 3, 2212: 4}


def classes_of_pdg(pdg: np.ndarray) -> np.ndarray:
    """Return each PDG code's index in `PARTICLE_CLASSES`, or −1 for any other species."""
    return np.array([_CLASS_OF_PDG.get(code, UNKNOWN) for code in pdg.tolist()], np.int8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Particles:
    """The truth about an event's particles, one row each. A column the source lacks is None.

    Attributes:
        shape: Index in `SEMANTIC_CLASSES` of the particle's own trajectory, or −1.
        pid: Index in `PARTICLE_CLASSES`, or −1.
        interaction: An id shared by all that descends from one vertex, or −1.
        primary: Whether the generator made it. The photons of a generated π⁰ count.
        start: `[particles, 3]`, the first point of its earliest fragment, in voxel indices.
        end: `[particles, 3]`, the last point of that fragment.
        pdg: The PDG code.
        kinetic_energy: At its creation, in MeV, or −1.
        particle_id: The source's own number for it.
        variables: By name, a number of the user's own for each particle. They reach the outputs.
    """

    shape: np.ndarray
    pid: np.ndarray | None = None
    interaction: np.ndarray | None = None
    primary: np.ndarray | None = None
    start: np.ndarray | None = None
    end: np.ndarray | None = None
    pdg: np.ndarray | None = None
    kinetic_energy: np.ndarray | None = None
    particle_id: np.ndarray | None = None
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _make_arrays(self, *_PARTICLE_COLUMNS)
        check_particle_count(count := len(self))
        for name, column in self.columns().items():
            _check_shape(name, column, (count, 3) if name in ("start", "end") else (count,))
            if column.dtype.kind not in "biu" and not np.isfinite(column).all():
                raise InputError(f"{name} holds NaN or infinity")
        _check_codes("shape", self.shape, len(SEMANTIC_CLASSES))
        _check_codes("pid", self.pid, len(PARTICLE_CLASSES))
        if self.particle_id is not None:
            object.__setattr__(self, "particle_id", exact_integers(self.particle_id, "particle_id"))
        object.__setattr__(self, "variables", _checked_variables(self.variables, (len(self),)))

    def __len__(self) -> int:
        return len(self.shape)

    def columns(self) -> dict[str, np.ndarray]:
        """The columns that are present, by name, without the `variables`."""
        return {n: values for n in _PARTICLE_COLUMNS if (values := getattr(self, n)) is not None}


_PARTICLE_COLUMNS = tuple(each.name for each in fields(Particles) if each.name != "variables")


@dataclass(frozen=True, eq=False, kw_only=True)
class Event:
    """One sparse 3D image. A label the source lacks is None.

    Attributes:
        coords: `[voxels, 3]` integer voxel indices, as x, y, z.
        energy: `[voxels]`, in MeV.
        grid: The image's size in voxels.
        semantic: `[voxels]`, index in `SEMANTIC_CLASSES`, or −1.
        particle: `[voxels]`, row in `particles`, or −1 for a voxel of no particle.
        particles: The truth about each particle. A row may own no voxel, and its
            shape and points may then be −1.
        path_length: `[voxels]`, the length in cm of the charged tracks that left each energy.
            It is 0 where it is unknown.
        is_measured: Whether the energies have been through a detector, real or simulated.
        run: The source's own run number. `subrun` and `event_id` are its subrun and event numbers.
        weight: How many events this one stands for. None counts as 1.
        variables: By name, numbers of the user's own about the event. They reach the outputs.
    """

    coords: np.ndarray
    energy: np.ndarray
    grid: tuple[int, int, int]
    semantic: np.ndarray | None = None
    particle: np.ndarray | None = None
    particles: Particles | None = None
    path_length: np.ndarray | None = None
    is_measured: bool = False
    run: int | None = None
    subrun: int | None = None
    event_id: int | None = None
    weight: float | None = None
    variables: Mapping[str, int | float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _make_arrays(self, "coords", "energy", "semantic", "particle", "path_length")
        check_voxel_count(count := len(self))
        _check_shape("coords", self.coords, (count, 3))
        for name in ("energy", "semantic", "particle", "path_length"):
            _check_shape(name, getattr(self, name), (count,))
        if self.coords.dtype.kind not in "iu":
            raise InputError(f"coords must be integers, not {self.coords.dtype}")
        if count and max(-int(self.coords.min()), int(self.coords.max())) > MAX_COORDINATE:
            raise InputError(f"a coordinate is past the limit of ±{MAX_COORDINATE:,}")
        check_energies(self.energy)
        _check_codes("semantic", self.semantic, len(SEMANTIC_CLASSES))
        rows = MAX_PARTICLES if self.particles is None else len(self.particles)
        _check_codes("particle", self.particle, rows)
        self._check_scalars()

    def __len__(self) -> int:
        return len(self.energy)

    def scalars(self) -> dict[str, int | float]:
        """The ids, the weight and the variables that are present, by name."""
        own = {name: getattr(self, name) for name in (*EVENT_IDS, "weight")}
        return {name: value for name, value in own.items() if value is not None} | {
            **self.variables
        }

    def _check_scalars(self) -> None:
        for name in EVENT_IDS:
            if (value := getattr(self, name)) is not None:
                _check_shape(name, np.asarray(value), ())
                object.__setattr__(self, name, int(exact_integers(value, name)))
        if self.weight is not None:
            _check_shape("weight", np.asarray(self.weight), ())
            object.__setattr__(self, "weight", float(checked_weights(self.weight)))
        variables = _checked_variables(self.variables, ())
        object.__setattr__(self, "variables", {n: each.item() for n, each in variables.items()})
        if self.particles is not None and (both := variables.keys() & self.particles.variables):
            raise InputError(f"the event and its particles both have a variable {min(both)}")


def exact_integers(values: Any, name: str) -> np.ndarray:
    """Return ids as int64. Integers never pass through a float, which would round large ones."""
    values = np.asarray(values)
    if values.dtype.kind in "iu":
        valid = values <= np.iinfo(np.int64).max
    elif values.dtype.kind == "f":
        valid = (values == np.rint(values)) & (np.abs(values) <= np.float64(2**53))
    else:
        valid = np.zeros(values.shape, bool)
    if not valid.all():
        raise InputError(
            f"{name} holds {values[~valid][0]}, but must be whole numbers that fit in an int64"
        )
    return values.astype(np.int64)


def checked_weights(values: Any) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"weight must be a number, not {values.dtype}")
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"weight is {values[~valid][0]}, but must be finite, and 0 or more")
    return values.astype(np.float64)


def is_variable_name(name: Any) -> bool:
    is_word = isinstance(name, str) and name.isidentifier() and name.isascii()
    return is_word and name.lower() not in RESERVED_NAMES


def is_named_like_a_weight(name: str) -> bool:
    return bool(re.search(r"weight|wgt|wght|^wt?$", name.lower()))


def _checked_variables(variables: Any, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return each variable as float64, or as int64 if it has integers or flags."""
    if not isinstance(variables, Mapping):
        raise InputError("variables must be a mapping from names to numbers")
    checked = {}
    for name, given in variables.items():
        if not is_variable_name(name):
            raise InputError(
                f"a variable cannot be called {name!r}. Use letters, digits and _, and no name "
                "that the outputs have for a column of their own."
            )
        values = np.asarray(given)
        _check_shape(f"the variable {name}", values, shape)
        if values.dtype.kind not in "biuf":
            raise InputError(f"the variable {name} must hold numbers, not {values.dtype}")
        if values.dtype.kind == "u":
            values = exact_integers(values, f"the variable {name}")
        checked[name] = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    return checked


def check_voxel_count(count: int) -> None:
    if count > MAX_VOXELS:
        raise InputError(f"{count:,} voxels is past the limit of {MAX_VOXELS:,} an event")


def check_particle_count(count: int) -> None:
    if count > MAX_PARTICLES:
        raise InputError(f"{count:,} particles is past the limit of {MAX_PARTICLES:,} an event")


def check_energies(energy: np.ndarray) -> None:
    # With a NaN, both the minimum and the maximum are NaN.
    if energy.size and not 0 <= float(energy.min()) <= float(energy.max()) <= MAX_ENERGY:
        voxel = ((energy >= 0) & (energy <= np.float64(MAX_ENERGY))).argmin()
        raise InputError(
            f"voxel {voxel} has energy {energy[voxel]:g}; it must be 0 or more, "
            f"and at most {MAX_ENERGY:g} MeV"
        )


def majority_class(owner: np.ndarray, semantic: np.ndarray, owners: int) -> np.ndarray:
    """Return the most common semantic class of each owner's voxels, or −1 if none has a class."""
    known, classes = (owner >= 0) & (semantic >= 0), len(SEMANTIC_CLASSES)
    cells = owner[known].astype(np.int64) * classes + semantic[known]
    counts = np.bincount(cells, minlength=owners * classes).reshape(owners, classes)
    return np.where(counts.any(axis=1), counts.argmax(axis=1), UNKNOWN).astype(np.int8)


def voxel_keys(coords: np.ndarray) -> np.ndarray:
    """Pack each voxel into one integer, below 2⁴⁷ in size, that sorts by x, then y, then z."""
    x, y, z = coords.T.astype(np.int64)
    return (x << 32) + (y << 16) + z


def image_digest(event: Event) -> int:
    """Return a 63-bit hash of the voxel coordinates, whatever their order. An empty event has 0."""
    if not len(event):
        return 0
    keys = np.sort(voxel_keys(event.coords))
    digest = hashlib.blake2b(keys.astype("<i8").tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _make_arrays(record: object, *names: str) -> None:
    for name in names:
        values = getattr(record, name)
        if values is not None and type(values) is not np.ndarray:
            object.__setattr__(record, name, np.asarray(values))


def _check_shape(name: str, values: np.ndarray | None, shape: tuple[int, ...]) -> None:
    if values is not None and values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}, where {shape} is needed")


def _check_codes(name: str, codes: np.ndarray | None, count: int) -> None:
    if codes is None or not codes.size:
        return
    if codes.dtype.kind not in "iu" or codes.min() < UNKNOWN or codes.max() >= count:
        raise InputError(
            f"{name} must be integers from -1 to {count - 1}, "
            f"but runs from {codes.min()} to {codes.max()}"
        )
