"""Detector shifts: seeded changes of an event, as from a detector unlike its simulation."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import cosdg, ndtr, sindg

from lightning_uq.data.event import Event, image_digest, voxel_keys
from lightning_uq.errors import InputError
from lightning_uq.runtime.settings import (
    MAX_SEED,
    at_least,
    between,
    check,
    fraction,
    positive,
    validated_field,
)

# Electrons in liquid argon at 500 V/cm.
DRIFT_MM_PER_MS = 1600.0
_MIP_MEV_PER_CM = 2.1
_WIRES_A_BOARD = 8
# The simulation's own threshold. Without one, any diffusion would light every neighbour.
_THRESHOLD_MEV = 0.01
_WIDEST_VOXELS = 2


@dataclass
class Shift:
    """A change of the detector. Call it on an event. The defaults change nothing.

    Charge drifts along x to an anode at x = 0, and the wires are numbered along z.

    Attributes:
        rotation_deg: Turns the event about the z axis through the image's centre.
        recombination_cm_per_mev: Birks' constant k. Energy is multiplied by 1 / (1 + k dE/dx),
            over the same for a minimum-ionising track, on which a detector is calibrated.
        lifetime_ms: The electron lifetime. None is infinite.
        diffusion_mm: The Gaussian spread after the longest drift. It grows as the root of x.
        energy_scale: Multiplies every energy.
        noise_mev: The standard deviation of Gaussian noise on each lit voxel.
        threshold_mev: Voxels below it are lost.
        dead_fraction: The share of boards of 8 wires that are dead, the same in every event.
        pitch_mm: The size of a voxel.
        seed: The seed of the noise and the dead boards.
    """

    rotation_deg: float = between(0.0, -360, 360)
    recombination_cm_per_mev: float = at_least(0.0, 0)
    lifetime_ms: float | None = validated_field(
        None, lambda time: time > 0, "above 0, or null for no loss"
    )
    diffusion_mm: float = at_least(0.0, 0)
    energy_scale: float = between(1.0, 0.001, 1000)
    noise_mev: float = between(0.0, 0, 1000)
    threshold_mev: float = at_least(0.0, 0)
    dead_fraction: float = fraction(0.0)
    pitch_mm: float = positive(3.0)
    seed: int = between(0, 0, MAX_SEED)

    def strengths(self) -> dict[str, float]:
        """Return the settings that differ from their defaults, in the order in which they act."""
        now, nominal = vars(self), vars(Shift())
        return {name: now[name] for name in _STEPS if now[name] not in (nominal[name], np.inf)}

    @property
    def identity(self) -> str:
        return repr(self)

    def __call__(self, event: Event) -> Event:
        self.check()
        # Seeding by the image's hash makes its noise independent of its file and entry.
        rng = np.random.default_rng([self.seed, image_digest(event)])
        for name in self.strengths():
            event = _STEPS[name](event, self, rng) if len(event) else event
        return event

    def check(self) -> None:
        check(self, "shift.")
        if self.diffusion_mm > _WIDEST_VOXELS * self.pitch_mm:
            raise InputError(
                f"shift.diffusion_mm is past the limit of {_WIDEST_VOXELS} voxels, which is "
                f"{_WIDEST_VOXELS * self.pitch_mm:g} mm. A real detector has 1 to 3 mm."
            )


def _rotate(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    cos, sin = cosdg(shift.rotation_deg), sindg(shift.rotation_deg)
    turn, centre = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), np.array(event.grid) / 2

    def moved(points: np.ndarray) -> np.ndarray:
        return np.floor((points + 0.5 - centre) @ turn + centre).astype(points.dtype)

    if (truth := event.particles) is not None:
        ends: dict[str, Any] = {
            n: moved(points) for n, points in truth.columns().items() if n in ("start", "end")
        }
        event = replace(event, particles=replace(truth, **ends))
    return _merged(event, np.arange(len(event)), moved(event.coords.astype(np.int32)), event.energy)


def _recombine(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    birks, dedx = shift.recombination_cm_per_mev, event.energy / (shift.pitch_mm / 10)
    return _with_energy(event, event.energy * (1 + birks * _MIP_MEV_PER_CM) / (1 + birks * dedx))


def _attenuate(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    time = _drift_voxels(event) * shift.pitch_mm / DRIFT_MM_PER_MS
    return _with_energy(event, event.energy * np.exp(-time / shift.lifetime_ms))


def _diffuse(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    sigma = shift.diffusion_mm / shift.pitch_mm * np.sqrt(_drift_voxels(event) / event.grid[0])
    reach = int(np.ceil(3 * sigma.max()))
    # Along one axis, the share of an evenly filled voxel that lands in each neighbour. It is the
    # second difference of the Gaussian's second integral. The outermost take the tails.
    x = np.arange(-reach, reach + 1)[:, None] / sigma
    below = np.diff(sigma * (x * ndtr(x) + np.exp(-x * x / 2) / np.sqrt(2 * np.pi)), axis=0)
    shares = np.diff(below, axis=0, prepend=0, append=1).clip(min=0)
    parts = []
    for step in product(range(-reach, reach + 1), repeat=3):
        energy = event.energy * shares[np.add(step, reach)].prod(axis=0)
        source = np.flatnonzero((energy > _THRESHOLD_MEV / 1000) | (not any(step)))
        parts.append((source, event.coords[source] + np.array(step, np.int32), energy[source]))
    spread = _merged(event, *map(np.concatenate, zip(*parts, strict=True)))
    was_lit = np.isin(voxel_keys(spread.coords), voxel_keys(event.coords))
    is_inside = ((spread.coords >= 0) & (spread.coords < event.grid)).all(axis=1)
    return _only(spread, was_lit | (is_inside & (spread.energy >= _THRESHOLD_MEV)))


def _scale(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    return _with_energy(event, event.energy * shift.energy_scale)


def _add_noise(event: Event, shift: Shift, rng: np.random.Generator) -> Event:
    rank = voxel_keys(event.coords).argsort(kind="stable").argsort()
    energy = event.energy + rng.normal(0, shift.noise_mev, len(event))[rank]
    return _only(_with_energy(event, energy.clip(min=0)), energy > 0)


def _cut(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    return _only(event, event.energy >= shift.threshold_mev)


def _kill_wires(event: Event, shift: Shift, _: np.random.Generator) -> Event:
    boards = -(-event.grid[2] // _WIRES_A_BOARD)
    # One order for all strengths, so that a greater one only adds to the dead.
    dead = np.random.RandomState(shift.seed).permutation(boards)
    dead = dead[: int(np.ceil(shift.dead_fraction * boards - 0.5))]
    return _only(event, ~np.isin(event.coords[:, 2] // _WIRES_A_BOARD, dead))


_STEPS = {
    "rotation_deg": _rotate,
    "recombination_cm_per_mev": _recombine,
    "lifetime_ms": _attenuate,
    "diffusion_mm": _diffuse,
    "energy_scale": _scale,
    "noise_mev": _add_noise,
    "threshold_mev": _cut,
    "dead_fraction": _kill_wires,
}
STRENGTHS = tuple(_STEPS)


def _drift_voxels(event: Event) -> np.ndarray:
    return event.coords[:, 0].clip(0, event.grid[0] - 1) + 0.5


def _with_energy(event: Event, energy: np.ndarray) -> Event:
    return replace(event, energy=energy.astype(np.float32))


def _only(event: Event, voxels: np.ndarray) -> Event:
    names = ("coords", "energy", "semantic", "particle", "path_length")
    columns = {name: getattr(event, name) for name in names}
    return replace(event, **{n: each[voxels] for n, each in columns.items() if each is not None})


def _merged(event: Event, source: np.ndarray, coords: np.ndarray, energy: np.ndarray) -> Event:
    """Sum deposits by voxel. Each voxel takes the labels of the `source` of its largest deposit."""
    _, voxel = np.unique(voxel_keys(coords), return_inverse=True)
    order = np.lexsort((-energy, voxel))
    largest = order[np.unique(voxel[order], return_index=True)[1]]
    labelled = replace(_only(event, source[largest]), coords=coords[largest], path_length=None)
    return _with_energy(labelled, np.bincount(voxel, energy))
