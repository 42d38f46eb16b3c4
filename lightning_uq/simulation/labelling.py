"""Makes a labelled image of Geant4's deposits, by the rules of PILArNet's labeller, Supera."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.event import UNKNOWN, Event, Particles, Semantic, classes_of_pdg
from lightning_uq.simulation.generators import PITCH_MM, Primary
from lightning_uq.simulation.history import History
from lightning_uq.simulation.lineage import TrackGroup, group_tracks

# Version 1 differs in its delta rays. The bundled events have it.
LABEL_VERSIONS = (1, 2)

_THRESHOLD_MEV = 0.01
# Supera's DeltaSize in the makers' job for 768 px images. Its default is the 3 of version 1.
_SMALLEST_DELTA = {1: 3, 2: 10}
_LARGEST_LOW_ENERGY = 10
_PRIORITY = (Semantic.TRACK, Semantic.MICHEL, Semantic.SHOWER, Semantic.DELTA, Semantic.LOW_ENERGY)


def label_image(
    history: History, primaries: Sequence[Primary], pixels: int, version: int = LABEL_VERSIONS[-1]
) -> Event:
    """Voxelise the deposits, and give each voxel a semantic class and a particle."""
    groups, group_of = group_tracks(history.tracks, primaries)
    grid = (pixels, pixels, pixels)
    history = history.cut_at_voxel_faces(PITCH_MM)
    middle = (history.start + history.stop) / 2
    cells = np.clip(middle // PITCH_MM, 0, pixels - 1).astype(np.int64)
    keys, voxel = np.unique(np.ravel_multi_index(tuple(cells.T), grid), return_inverse=True)
    coords = np.column_stack(np.unravel_index(keys, grid))
    energy = np.bincount(voxel, history.energy)
    path_cm = np.bincount(voxel, np.linalg.norm(history.stop - history.start, axis=1)) / 10

    # From here on a row is a deposit in a voxel above threshold.
    kept = energy[voxel] >= _THRESHOLD_MEV
    voxel, track, time = voxel[kept], history.track[kept], history.time[kept]
    group = np.array([group_of[id] for id in track.tolist()], dtype=np.int64)
    fragment, fragment_size = touching_groups(coords[voxel], within=group)
    own = track == np.array([each.first_track for each in groups])[group]
    delta_size = fragment_size if version == 1 else _off_parent(groups, group, fragment, voxel)
    is_short = delta_size[fragment] < _SMALLEST_DELTA[version]
    semantic, owner = _classify(groups, group, fragment, fragment_size, own, is_short)

    winner = _labelling_deposits(voxel, semantic, owner, history.energy[kept])
    # Runs of one particle compress well.
    winner = winner[np.argsort(owner[winner], kind="stable")]
    generated = [index for index, each in enumerate(groups) if each.primary]
    rows = np.setdiff1d(np.union1d(owner[winner], generated), [UNKNOWN]).astype(np.int64)

    ends = np.full((2, len(rows), 3), UNKNOWN, np.float32)
    shapes = np.full(len(rows), UNKNOWN, np.int8)
    for row, index in enumerate(rows):
        # A merged delta ray is part of the track's image, but not of its trajectory.
        deposits = np.flatnonzero((owner == index) & (group == index))
        if len(deposits):
            deposits = deposits[np.argsort(time[deposits], kind="stable")]
            first = deposits[0]
            if semantic[first] != Semantic.TRACK:
                deposits = deposits[fragment[deposits] == fragment[first]]
            ends[:, row] = coords[voxel[[first, deposits[-1]]]]
            shapes[row] = semantic[first]
    members = [groups[index] for index in rows]
    first_tracks = [history.tracks[each.first_track] for each in members]
    pdg = np.array([each.pdg for each in first_tracks], np.int32)
    particle = np.where(owner[winner] < 0, UNKNOWN, np.searchsorted(rows, owner[winner]))
    event = Event(
        coords=coords[voxel[winner]].astype(np.int32),
        # Eleven significant bits are far finer than any detector, and halve the file.
        energy=energy[voxel[winner]].astype(np.float16).astype(np.float32),
        path_length=path_cm[voxel[winner]].astype(np.float16).astype(np.float32),
        grid=grid,
        semantic=semantic[winner].astype(np.int8),
        particle=particle.astype(np.int32),
        particles=Particles(
            shape=shapes,
            pid=classes_of_pdg(pdg),
            interaction=np.array([each.interaction for each in members], np.int32),
            primary=np.array([each.primary for each in members], bool),
            start=ends[0],
            end=ends[1],
            pdg=pdg,
            kinetic_energy=np.array([each.kinetic_energy for each in first_tracks], np.float32),
        ),
    )
    is_of_pair = [
        not first.parent and primaries[each.first_track - 1].is_of_pair
        for each, first in zip(members, first_tracks, strict=True)
    ]
    return _merge_pair(event, np.flatnonzero(is_of_pair)) if any(is_of_pair) else event


def _merge_pair(event: Event, pair: np.ndarray) -> Event:
    """Merge two overlapping particles, as a clustering would. The result has no class and PDG 0."""
    assert event.particles is not None
    assert event.particle is not None
    columns = {name: values.copy() for name, values in event.particles.columns().items()}
    lesser, larger = sorted(pair, key=lambda row: np.count_nonzero(event.particle == row))
    columns["pid"][larger], columns["pdg"][larger] = UNKNOWN, 0
    columns["kinetic_energy"][larger] += columns["kinetic_energy"][lesser]
    particle = np.where(event.particle == lesser, larger, event.particle)
    kept: Any = {name: np.delete(each, lesser, axis=0) for name, each in columns.items()}
    truth = Particles(**kept)
    renumbered = np.where(particle > lesser, particle - 1, particle)
    return replace(event, particle=renumbered.astype(np.int32), particles=truth)


def _off_parent(
    groups: list[TrackGroup], group: np.ndarray, fragment: np.ndarray, voxel: np.ndarray
) -> np.ndarray:
    """Count each fragment's voxels in which its parent left no energy."""
    parent, voxels = np.array([each.parent for each in groups])[group], voxel.max(initial=0) + 1
    is_shared = np.isin(parent * voxels + voxel, group * voxels + voxel)
    apart = np.unique((fragment.astype(np.int64) * voxels + voxel)[~is_shared])
    return np.bincount(apart // voxels, minlength=fragment.max(initial=0) + 1)


def _classify(
    groups: list[TrackGroup],
    group: np.ndarray,
    fragment: np.ndarray,
    fragment_size: np.ndarray,
    own: np.ndarray,
    is_short: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each deposit's semantic class, and the group that it counts for (−1 if low-energy)."""
    shapes = np.array([each.shape for each in groups])
    faint = np.array([each.faint for each in groups])
    parents = np.array([each.parent for each in groups])
    shape, size = shapes[group], fragment_size[fragment]
    large = size > _LARGEST_LOW_ENERGY
    trunk = np.isin(fragment, fragment[own])
    semantic = np.select(
        [
            (shape == Semantic.TRACK) & (large | ~faint[group]),
            (shape == Semantic.MICHEL) & trunk,
            (shape == Semantic.DELTA) & trunk & ~is_short,
            (shape != Semantic.LOW_ENERGY) & large,
        ],
        [Semantic.TRACK, Semantic.MICHEL, Semantic.DELTA, Semantic.SHOWER],
        Semantic.LOW_ENERGY,
    )
    owner = np.where(semantic == Semantic.LOW_ENERGY, UNKNOWN, group)
    on_a_track = np.isin(parents[group], group[semantic == Semantic.TRACK])
    merged = (shape == Semantic.DELTA) & trunk & is_short & on_a_track
    return np.where(merged, Semantic.TRACK, semantic), np.where(merged, parents[group], owner)


def _labelling_deposits(
    voxel: np.ndarray, semantic: np.ndarray, owner: np.ndarray, energy: np.ndarray
) -> np.ndarray:
    """Choose the deposit that labels each voxel: by class priority, then by energy share."""
    _, share = np.unique(voxel * (owner.max(initial=0) + 2) + owner + 1, return_inverse=True)
    order = np.lexsort((-np.bincount(share, energy)[share], np.argsort(_PRIORITY)[semantic], voxel))
    return order[np.unique(voxel[order], return_index=True)[1]]
