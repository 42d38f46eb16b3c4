"""Simulate on all cores, with events that do not depend on how the work is shared."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from loky import cpu_count

from lightning_uq.data import Event, write_events
from lightning_uq.data.labels import particle_sizes, particle_table
from lightning_uq.data.readers.containers import warn_if_misnamed
from lightning_uq.errors import InputError
from lightning_uq.runtime.processes import exit_with_parent
from lightning_uq.runtime.progress import progress
from lightning_uq.runtime.settings import MAX_SEED
from lightning_uq.simulation.generators import GENERATORS, OOD_SPECIES, PITCH_MM, add_ood_particle
from lightning_uq.simulation.labelling import label_image
from lightning_uq.simulation.physics_data import check_installed

if TYPE_CHECKING:
    from lightning_uq.simulation.transport import ArgonCube

_MAX_EVENTS = 100_000_000
_QUEUED_PER_WORKER = 8


def simulate(
    kind: str,
    *,
    events: int,
    seed: int,
    output: str | os.PathLike[str],
    workers: int | None = None,
    species: str | None = None,
) -> None:
    """Write PILArNet-like Geant4 events to a new event store.

    Event n depends only on `kind`, `species`, `seed` and n. The work runs in fresh processes, so a
    script must call this under `if __name__ == "__main__":`.

    Args:
        kind: `multi` for 768 px MPV+MPR images, or `single` for 1024 px single particles.
        events: How many to make.
        seed: Different seeds share no event.
        output: The store to write. It must not exist.
        workers: Processes to use; by default, one for each available core.
        species: `kaon`, `deuteron` or `pair`, for a particle of none of the five classes. It is
            alone in a `single` event, and joins the vertex of a `multi` one.
    """
    if kind not in GENERATORS:
        raise InputError(f"the kind of event must be {' or '.join(GENERATORS)}, not '{kind}'")
    if species not in (None, *OOD_SPECIES):
        raise InputError(f"species must be one of {', '.join(OOD_SPECIES)}, not '{species}'")
    if not 1 <= events <= _MAX_EVENTS:
        raise InputError(f"events must be from 1 to {_MAX_EVENTS:,}, not {events}")
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"seed must be from 0 to {MAX_SEED:,}, not {seed}")
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    if Path(output).exists():
        raise InputError(f"{output} exists already. Remove it, or choose another output.")
    warn_if_misnamed(Path(output))
    check_installed()
    made = _in_parallel(kind, species, seed, events, min(workers or cpu_count(), events))
    provenance: dict[str, str | int] = {"generator": kind, "seed": seed}
    provenance["geant4_pybind"] = version("geant4_pybind")
    if species:
        provenance["species"] = species
    with_bar = progress(made, label=f"simulating {kind}", unit="event", total=events)
    write_events(output, with_bar, provenance=provenance)


def _in_parallel(
    kind: str, species: str | None, seed: int, events: int, workers: int
) -> Iterator[Event]:
    pool = ProcessPoolExecutor(
        workers, get_context("spawn"), initializer=_prepare_worker, initargs=(os.getpid(),)
    )
    queued: deque[Future[Event]] = deque()
    try:
        for number in range(events):
            queued.append(pool.submit(_simulate_event, kind, species, seed, number))
            if len(queued) > _QUEUED_PER_WORKER * workers:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker(parent: int) -> None:
    exit_with_parent(parent)
    # Geant4 prints pages of tables. Its errors go to standard error, which stays open.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@cache
def _cube(width_mm: float) -> "ArgonCube":
    from lightning_uq.simulation.transport import ArgonCube

    return ArgonCube(width_mm)


def _simulate_event(kind: str, species: str | None, seed: int, number: int) -> Event:
    generate, pixels = GENERATORS[kind]
    width = pixels * PITCH_MM
    stream = [OOD_SPECIES.index(species) + 1] if species else []
    rng = np.random.default_rng([pixels, seed, number, *stream])
    while True:
        primaries = generate(rng, width)
        primaries = add_ood_particle(rng, primaries, species) if species else primaries
        event = label_image(_cube(width).transport(primaries, rng), primaries, pixels)
        # A lone photon can leave without converting, and such an image has nothing to classify.
        truth = particle_table(event)
        is_wanted = (np.asarray(truth.pid) < 0) & np.asarray(truth.primary) if species else True
        if (is_wanted & (particle_sizes(event, truth) > 0)).any():
            return event
