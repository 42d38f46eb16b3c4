"""Simulate on all cores, with events that do not depend on how the work is shared."""

import logging
import os
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from loky import cpu_count

from lightning_uq.data import Event
from lightning_uq.data.labels import particle_sizes, particle_table
from lightning_uq.data.readers.containers import warn_if_misnamed
from lightning_uq.errors import InputError
from lightning_uq.runtime.files import sole_writer
from lightning_uq.runtime.processes.pool import map_in_workers
from lightning_uq.runtime.settings import MAX_SEED
from lightning_uq.simulation.generators import GENERATORS, OOD_SPECIES, PITCH_MM, add_ood_particle
from lightning_uq.simulation.labelling import LABEL_VERSIONS, label_image
from lightning_uq.simulation.physics_data import check_installed
from lightning_uq.simulation.pieces import write_resumably

if TYPE_CHECKING:
    from lightning_uq.simulation.transport import ArgonCube

_MAX_EVENTS = 100_000_000

_log = logging.getLogger(__name__)


def simulate(
    kind: str,
    *,
    events: int,
    seed: int,
    output: str | os.PathLike[str],
    workers: int | None = None,
    species: str | None = None,
    labels: int = LABEL_VERSIONS[-1],
) -> None:
    """Write PILArNet-like Geant4 events to a new event store.

    Event n depends only on `kind`, `species`, `labels`, `seed` and n. If it is stopped, the same
    call goes on from the events that were saved.

    Args:
        kind: `multi` for 768 px MPV+MPR images, or `single` for 1024 px single particles.
        events: How many to make.
        seed: Different seeds share no event.
        output: The store to write. It must not exist.
        workers: Processes to use; by default, one for each available core.
        species: `kaon`, `deuteron` or `pair`, for a particle of none of the five classes. It is
            alone in a `single` event, and joins the vertex of a `multi` one.
        labels: The version of the labelling rules. With 1, delta rays count from 3 voxels, as in
            the bundled events and in those of 0.3.0. With 2 they count from 10, as in PILArNet-M.
    """
    if kind not in GENERATORS:
        raise InputError(f"the kind of event must be {' or '.join(GENERATORS)}, not '{kind}'")
    if species not in (None, *OOD_SPECIES):
        raise InputError(f"species must be one of {', '.join(OOD_SPECIES)}, not '{species}'")
    if labels not in LABEL_VERSIONS:
        raise InputError(f"labels must be {' or '.join(map(str, LABEL_VERSIONS))}, not {labels}")
    if not 1 <= events <= _MAX_EVENTS:
        raise InputError(f"events must be from 1 to {_MAX_EVENTS:,}, not {events}")
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed must be from 0 to {MAX_SEED:,}, not {seed}")
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    path = Path(output).expanduser()
    if path.exists():
        raise InputError(f"{output} exists already. Remove it, or choose another output.")
    warn_if_misnamed(path)
    check_installed()
    if labels != LABEL_VERSIONS[0]:
        _log.info(
            "Delta rays are labelled as in PILArNet-M. For events that go with the bundled ones, "
            "or with files from 0.3.0, give --labels 1."
        )
    provenance: dict[str, str | int] = {"generator": kind, "seed": seed, "labels": labels}
    provenance["geant4_pybind"] = version("geant4_pybind")
    if species:
        provenance["species"] = species
    one = partial(_simulate_event, kind, species, labels, seed)
    many = partial(map_in_workers, one, workers=workers or cpu_count())
    with sole_writer(path, before=None):
        write_resumably(path, events, many, provenance)


@cache
def _cube(width_mm: float) -> "ArgonCube":
    # Geant4 prints pages of tables. Its errors go to standard error, which stays open.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    from lightning_uq.simulation.transport import ArgonCube

    return ArgonCube(width_mm)


def _simulate_event(kind: str, species: str | None, labels: int, seed: int, number: int) -> Event:
    generate, pixels = GENERATORS[kind]
    width = pixels * PITCH_MM
    stream = [OOD_SPECIES.index(species) + 1] if species else []
    rng = np.random.default_rng([pixels, seed, number, *stream])
    while True:
        primaries = generate(rng, width)
        primaries = add_ood_particle(rng, primaries, species) if species else primaries
        event = label_image(_cube(width).transport(primaries, rng), primaries, pixels, labels)
        # A lone photon can leave without converting, and such an image has nothing to classify.
        truth = particle_table(event)
        is_wanted = (np.asarray(truth.pid) < 0) & np.asarray(truth.primary) if species else True
        if (is_wanted & (particle_sizes(event, truth) > 0)).any():
            return event
