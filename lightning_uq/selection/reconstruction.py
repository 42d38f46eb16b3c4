"""Reconstructs interactions from the voxels of `Event`s: lengths, energies, vertices, containment.

The grouping of voxels into particles and interactions, and the primary flags, are the events' own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import PARTICLE_CLASSES, UNKNOWN, Event, Particles
from lightning_uq.errors import InputError
from lightning_uq.selection.definition import SelectConfig
from lightning_uq.selection.energies import TRACK_MASSES, range_energy
from lightning_uq.selection.interactions import (
    PARTLY_LABELLED,
    EventBlock,
    RecoInteractions,
    RecoParticles,
    TrueInteractions,
    rows_of,
)

# A track is followed in steps of this many voxels. Shorter ones would measure the grid's zigzag.
_STEP_VOXELS = 10


def check_interactions(event: Event) -> Particles:
    table = event.particles
    if table is None or table.interaction is None or table.primary is None:
        raise InputError(
            "it has no interactions. A selection needs each particle's interaction id and primary "
            "flag, as `simulate` and PILArNet-M from revision 3 on give them."
        )
    labels.require_grouping(event)
    return table


@dataclass(frozen=True, eq=False)
class Geometry:
    """What the voxels of some events say of each row of their particle tables, joined in order.

    Attributes:
        first_row: For each event, its first particle.
        event: The number of the particle's event.
        interaction: The row of the interaction that it is a primary of, or −1.
        length: Its length as a track, in cm.
        deposit: Its summed voxel energy.
        contained: Whether its voxels keep `select.containment_cm` from the image's faces.
        interaction_event: For each interaction, the number of its event.
        interaction_id: For each interaction, its id in the event.
        flags: For each interaction, `fiducial` and `contained`.
    """

    first_row: np.ndarray
    event: np.ndarray
    interaction: np.ndarray
    length: np.ndarray
    deposit: np.ndarray
    contained: np.ndarray
    interaction_event: np.ndarray
    interaction_id: np.ndarray
    flags: Mapping[str, np.ndarray]

    @classmethod
    def of(
        cls, events: Sequence[Event], pitch_cm: float, config: SelectConfig, *, true_vertex: bool
    ) -> Self:
        """With `true_vertex`, an interaction is fiducial by its primaries' true start points."""
        tables = [check_interactions(event) for event in events]
        counts = [len(table) for table in tables]
        first_row, event = np.cumsum(counts) - counts, np.repeat(np.arange(len(events)), counts)
        ids, is_primary = _column(tables, "interaction"), _column(tables, "primary") == 1
        keys, member = np.unique(np.c_[event, ids][ids >= 0], axis=0, return_inverse=True)
        part_of = np.full(len(event), UNKNOWN)
        part_of[ids >= 0] = member.ravel()
        interaction = np.where(is_primary, part_of, UNKNOWN)

        owner, points, energy = _voxels(events, first_row)
        grid = np.array([each.grid for each in events])
        near_face = _depth(points, grid[event[owner]]) * pitch_cm < config.containment_cm
        contained = np.bincount(owner[near_face], minlength=len(event)) == 0
        used = interaction[owner] >= 0
        length, ends = track_lengths(owner[used], points[used], energy[used], len(event))
        sizes = np.bincount(owner, minlength=len(event))
        seen = np.where(sizes > 0, interaction, UNKNOWN)
        if true_vertex and all(table.start is not None for table in tables):
            ends = np.repeat(_column(tables, "start")[:, None], 2, axis=1)
        vertex = _vertices(seen, ends, len(keys))
        exits = np.bincount(part_of[~contained & (part_of >= 0)], minlength=len(keys))
        flags = {
            "fiducial": _depth(vertex, grid[keys[:, 0]]) * pitch_cm >= config.fiducial_cm,
            "contained": exits == 0,
        }
        deposit = np.bincount(owner, energy, len(event))
        particles = event, interaction, length * pitch_cm, deposit, contained
        return cls(first_row, *particles, keys[:, 0], keys[:, 1], flags)

    def energies(self) -> np.ndarray:
        """Return `[particles, classes]`: by range for a track's classes, else by calorimetry."""
        return np.column_stack(
            [
                range_energy(self.length, name) if name in TRACK_MASSES else self.deposit
                for name in PARTICLE_CLASSES
            ]
        )


def true_interactions(events: Sequence[Event], geometry: Geometry) -> TrueInteractions | None:
    """Return the truth of events as they were simulated, or None if they have no classes."""
    tables = [check_interactions(event) for event in events]
    if all(table.pid is None for table in tables):
        return None
    if any(table.pid is None for table in tables):
        raise InputError(PARTLY_LABELLED)
    if any(table.kinetic_energy is None for table in tables):
        raise InputError(
            "its particles have classes but no true kinetic energies, which define the signal"
        )
    rows = geometry.interaction >= 0
    return TrueInteractions(
        event=geometry.interaction_event,
        flags=geometry.flags,
        interaction=geometry.interaction[rows],
        label=_column(tables, "pid")[rows],
        energy=_true_energies(tables)[rows],
    )


def event_block(
    events: Sequence[Event],
    geometry: Geometry,
    truth: TrueInteractions | None,
    ids: Mapping[str, np.ndarray],
    *,
    event: np.ndarray,
    item: np.ndarray,
    probs: np.ndarray,
    predicted: np.ndarray,
    columns: Mapping[str, np.ndarray],
) -> EventBlock:
    """Join a model's answers, each for the particle `item` of an `event`, to the geometry."""
    tables = [check_interactions(each) for each in events]
    rows = geometry.first_row[event] + item
    # Michel electrons and delta rays get answers too, which mean nothing.
    is_scored = np.concatenate([labels.is_track_or_shower(table) for table in tables])
    kept = is_scored[rows] | (geometry.interaction[rows] >= 0)
    rows, unknown = rows[kept], np.full(np.count_nonzero(kept), UNKNOWN)
    # An interaction that left no particle to be seen is not reconstructed.
    present = np.setdiff1d(geometry.interaction[rows], [UNKNOWN])
    particles = RecoParticles(
        event=geometry.event[rows],
        interaction=rows_of(present, geometry.interaction[rows]),
        probs=probs[:, kept],
        predicted=predicted[kept],
        energy=geometry.energies()[rows],
        contained=geometry.contained[rows],
        label=_column(tables, "pid")[rows] if truth else unknown,
        true_energy=_true_energies(tables)[rows] if truth else unknown * np.nan,
        columns={name: values[kept] for name, values in columns.items()},
    )
    reco = RecoInteractions(
        event=geometry.interaction_event[present],
        id=geometry.interaction_id[present],
        flags={name: values[present] for name, values in geometry.flags.items()},
        # The detector keeps each event's particle table, and so the rows of its interactions.
        match=present,
        particles=particles,
    )
    weight = np.array([1 if each.weight is None else each.weight for each in events], float)
    return EventBlock(classes=PARTICLE_CLASSES, ids=ids, weight=weight, reco=reco, truth=truth)


def track_lengths(
    owner: np.ndarray, points: np.ndarray, energy: np.ndarray, particles: int
) -> tuple[np.ndarray, np.ndarray]:
    """Follow each particle through the centres of its slices across its main axis.

    Returns:
        Its length in voxels, and its two ends `[particles, 2, 3]`, the likelier start first.
    """
    length, ends = np.zeros(particles), np.zeros((particles, 2, 3))
    order = np.argsort(owner, kind="stable")
    present, first, sizes = np.unique(owner[order], return_index=True, return_counts=True)
    if not len(present):
        return length, ends
    points, energy, own = points[order], energy[order], np.repeat(np.arange(len(sizes)), sizes)
    offsets = points - (np.add.reduceat(points, first) / sizes[:, None])[own]
    scatter = np.add.reduceat(offsets[:, :, None] * offsets[:, None, :], first)
    axis = np.linalg.eigh(scatter)[1][:, :, 2]
    along = np.einsum("ij,ij->i", offsets, axis[own])
    low = np.minimum.reduceat(along, first)
    extent = np.maximum.reduceat(along, first) - low
    slices = np.maximum(1, np.rint(extent / _STEP_VOXELS)).astype(int)
    place = (along - low[own]) / extent.clip(min=1e-9)[own]
    cell = (slices.cumsum() - slices)[own] + (place * slices[own]).astype(int).clip(
        max=slices[own] - 1
    )
    _, example, cell = np.unique(cell, return_index=True, return_inverse=True)
    centres = np.column_stack([np.bincount(cell, x) for x in points.T]) / np.bincount(cell)[:, None]
    of_centre, centre_along = own[example], np.bincount(cell, along) / np.bincount(cell)
    steps = np.linalg.norm(np.diff(centres, axis=0), axis=1)
    is_inside = of_centre[1:] == of_centre[:-1]
    inner = np.bincount(of_centre[1:][is_inside], steps[is_inside], len(sizes))
    # From the outermost centres, the track goes on along the axis to its last voxels.
    outer = np.stack([of_centre.searchsorted(np.arange(len(sizes)), s) for s in ("left", "right")])
    outer[1] -= 1
    beyond = np.stack([low, low + extent]) - centre_along[outer]
    tips = (centres[outer] + beyond[:, :, None] * axis).transpose(1, 0, 2)
    # A track and a shower both leave more energy in their second half.
    is_reversed = np.bincount(own, energy * (place - 0.5)) < 0
    ends[present] = np.where(is_reversed[:, None, None], tips[:, ::-1], tips)
    length[present] = (inner + np.abs(beyond).sum(axis=0)).clip(min=0.5)
    return length, ends


def _vertices(interaction: np.ndarray, ends: np.ndarray, interactions: int) -> np.ndarray:
    """Return, of each interaction's primaries' ends, the one that is nearest to all primaries."""
    vertex = np.full((interactions, 3), np.nan)
    for number in np.setdiff1d(interaction, [UNKNOWN]):
        own = ends[interaction == number]
        distance = np.linalg.norm(own.reshape(-1, 1, 1, 3) - own, axis=3)
        vertex[number] = own.reshape(-1, 3)[distance.min(axis=2).sum(axis=1).argmin()]
    return vertex


def _voxels(
    events: Sequence[Event], first_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the particle, position and energy of each voxel that is part of a particle."""
    parts = []
    for event, first in zip(events, first_row, strict=True):
        particle = labels.require_grouping(event)
        rows = np.flatnonzero(particle >= 0)
        parts.append((particle[rows].astype(int) + first, event.coords[rows], event.energy[rows]))
    owner, points, energy = map(np.concatenate, zip(*parts, strict=True))
    return owner, points.astype(float), energy.astype(float)


def _depth(points: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return how far inside the image the centres of these voxels are, in voxels."""
    return np.minimum(points + 0.5, grid - 0.5 - points).min(axis=1)


def _column(tables: Sequence[Particles], name: str) -> np.ndarray:
    return np.concatenate([getattr(table, name) for table in tables])


def _true_energies(tables: Sequence[Particles]) -> np.ndarray:
    energy = _column(tables, "kinetic_energy").astype(float)
    return np.where(energy < 0, np.nan, energy)
