"""Which particles are scored, and as what."""

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event, Particles, Semantic
from lightning_uq.errors import InputError


def particle_truth(event: Event) -> tuple[Particles, np.ndarray, np.ndarray]:
    """The particle table, each voxel's row in it, and each row's class."""
    if event.particles is None or event.particle is None:
        raise InputError("this task needs voxels grouped into particles, which this file lacks")
    if event.particles.pid is None:
        raise InputError(
            "this task needs particle classes, which this file lacks "
            "(PILArNet-M has them from revision 2 on)"
        )
    return event.particles, event.particle, event.particles.pid


def particle_labels(event: Event, *, vertex_primaries: bool = False) -> np.ndarray:
    """The class of each track and shower, or only of those from a shared vertex. Others get −1."""
    truth, _, pid = particle_truth(event)
    wanted = (truth.shape == Semantic.SHOWER) | (truth.shape == Semantic.TRACK)
    if vertex_primaries:
        if truth.primary is None or truth.interaction is None:
            raise InputError(
                "graph.scored=vertex_primaries needs primary flags, which this file lacks "
                "(PILArNet-M has them from revision 3 on). Use graph.scored=tracks_and_showers."
            )
        # A cosmic-like particle is the only primary of its interaction.
        primary = (truth.primary == 1) & (truth.interaction >= 0)
        interactions, primaries = np.unique(truth.interaction[primary], return_counts=True)
        wanted &= primary & np.isin(truth.interaction, interactions[primaries > 1])
    return np.where(wanted, pid, UNKNOWN)
