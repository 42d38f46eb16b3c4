"""Which labels a task needs, and which particles are scored."""

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event, Particles, Semantic, majority_class
from lightning_uq.errors import InputError


def require_semantic(event: Event) -> None:
    if event.semantic is None:
        raise InputError("this task needs semantic labels, which the file lacks")


def require_grouping(event: Event) -> np.ndarray:
    if event.particle is None:
        raise InputError("this task needs voxels grouped into particles, which the file lacks")
    return event.particle


def require_classes(event: Event) -> None:
    if event.particles is None or event.particles.pid is None:
        raise InputError(
            "this task needs particle classes, which the file lacks (PILArNet-M has them from "
            "revision 2 on, larcv in a particle product, and .npz as 'pid' or 'pdg')"
        )


def require_grouped_classes(event: Event) -> None:
    require_classes(event)
    require_grouping(event)


def require_image_classes(event: Event) -> None:
    require_classes(event)
    if len(event) and not has_one_primary(event):
        require_grouping(event)


def has_one_primary(event: Event) -> bool:
    primary = None if event.particles is None else event.particles.primary
    return primary is not None and bool(np.count_nonzero(primary) == 1)


def particle_table(event: Event) -> Particles:
    """Return the event's particle table, or else one that is derived from its voxel labels."""
    if event.particles is not None:
        return event.particles
    particle = require_grouping(event)
    semantic = np.full(len(event), UNKNOWN) if event.semantic is None else event.semantic
    count = int(particle.max(initial=UNKNOWN)) + 1
    return Particles(shape=majority_class(particle, semantic, count))


def particle_sizes(event: Event, truth: Particles) -> np.ndarray:
    return np.bincount(require_grouping(event).astype(np.int64) + 1, minlength=len(truth) + 1)[1:]


def is_track_or_shower(truth: Particles) -> np.ndarray:
    """Return a mask of the tracks and showers. A particle of unknown shape counts as one."""
    return truth.shape <= max(Semantic.SHOWER, Semantic.TRACK)


def particle_labels(truth: Particles, *, vertex_primaries: bool = False) -> np.ndarray:
    """Return the class of each track and shower (or each from a shared vertex), and else −1."""
    if truth.pid is None:
        return np.full(len(truth), UNKNOWN)
    wanted = is_track_or_shower(truth)
    if vertex_primaries:
        if truth.primary is None or truth.interaction is None:
            raise InputError(
                "graph.scored=vertex_primaries needs primary flags and interaction ids, which the "
                "file lacks (PILArNet-M has both from revision 3 on). "
                "Use graph.scored=tracks_and_showers."
            )
        wanted &= is_vertex_primary(truth)
    return np.where(wanted, truth.pid, UNKNOWN)


def is_vertex_primary(truth: Particles) -> np.ndarray:
    """Return a mask of the primaries that share a vertex. A cosmic-like one is alone in its own."""
    assert truth.interaction is not None
    primary = (truth.primary == 1) & (truth.interaction >= 0)
    interactions, primaries = np.unique(truth.interaction[primary], return_counts=True)
    return primary & np.isin(truth.interaction, interactions[primaries > 1])


def count_other_species(truth: Particles, rows: np.ndarray) -> dict[str, int]:
    others = 0 if truth.pid is None else np.count_nonzero(truth.pid[rows] < 0)
    return {"particles are not scored, as they are of none of the five classes": int(others)}
