"""`describe`: what some data files hold, and which tasks they can serve."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import PARTICLE_CLASSES, SEMANTIC_CLASSES, Event
from lightning_uq.data.event_files import Events, Location, entry_chunks, find_files
from lightning_uq.data.inputs.converter import typical_energy
from lightning_uq.data.readers.base import EventFile, Notes
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.data.readers.products import Products
from lightning_uq.errors import InputError
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress

# For each task: its check of an event's labels, and the class counts that must not all be zero.
_REQUIREMENTS = {
    "single": (labels.require_image_classes, "particles"),
    "segmentation": (labels.require_semantic, "semantic"),
    "mpv": (labels.require_grouped_classes, "particles"),
}
_CLASSES = {"semantic": SEMANTIC_CLASSES, "particles": PARTICLE_CLASSES}
_UNKNOWN = {
    "semantic": "voxels are not scored, as their class is unknown",
    "particles": "particles are not scored, as they are of none of the five classes",
}


@dataclass
class _Summary:
    energy: float = 0
    sizes: list[int] = field(default_factory=list)
    medians: list[float] = field(default_factory=list)
    grids: set[tuple[int, int, int]] = field(default_factory=set)
    counts: dict[str, np.ndarray] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    notes: Notes = field(default_factory=Counter)

    def add_event(self, event: Event, name: str) -> None:
        self.energy += float(event.energy.sum(dtype=np.float64))
        self.sizes.append(len(event))
        self.medians.append(float(np.median(event.energy)) if len(event) else 0)
        if len(event):
            self.grids.add(event.grid)
        codes = {"semantic": event.semantic}
        if (truth := event.particles) is not None and truth.pid is not None:
            is_seen = event.particle is None or labels.particle_sizes(event, truth) > 0
            codes["particles"] = truth.pid[is_seen].ravel()
        for kind, values in codes.items():
            if values is not None:
                found = np.bincount(values + 1, minlength=len(_CLASSES[kind]) + 1)
                self.notes[_UNKNOWN[kind]] += found[0]
                self.counts[kind] = self.counts.get(kind, 0) + found[1:]
        for task, (check, _) in _REQUIREMENTS.items():
            try:
                check(event)
            except InputError as error:
                self.missing.setdefault(task, f"{name}: {error}")

    def add(self, other: "_Summary") -> None:
        self.energy += other.energy
        self.sizes += other.sizes
        self.medians += other.medians
        self.grids |= other.grids
        self.counts |= {kind: self.counts.get(kind, 0) + n for kind, n in other.counts.items()}
        self.missing = other.missing | self.missing
        self.notes.update(other.notes)


def describe(
    path: Location | Sequence[Location],
    *,
    products: Products | None = None,
    transform: Callable[[Event], Event] | None = None,
) -> dict[str, Any]:
    """Read and check every event of some files, and return a summary. docs/data.md has the keys."""
    paths = find_files(path)
    events = Events(paths, products)
    spans = [(file, span) for file in events.files for span in entry_chunks(len(file))]
    total = _Summary()
    with progress(label="reading", unit="event", total=len(events)) as bar:
        for summary in map_on_cores(partial(_summarise, transform), spans):
            total.add(summary)
            bar.update(len(summary.sizes))
    for task, (_, kind) in _REQUIREMENTS.items():
        if not np.any(total.counts.get(kind, 0)):
            total.missing.setdefault(task, "nothing in the events is of one of its classes")
    return {
        "format": ", ".join(sorted({file.format for file in events.files})),
        "files": len(paths),
        "events": len(events),
        "empty_events": total.sizes.count(0),
        "voxels": sum(total.sizes),
        "energy": total.energy,
        "typical_energy": typical_energy(np.array(total.medians), np.array(total.sizes)),
        "grid": np.max(list(total.grids), axis=0).tolist() if total.grids else None,
        "tasks": [task for task in _REQUIREMENTS if task not in total.missing],
        "cannot_serve": total.missing,
        **{
            kind: dict(zip(names, total.counts[kind].tolist(), strict=True))
            if kind in total.counts
            else None
            for kind, names in _CLASSES.items()
        },
        "products": next((file.choices for file in events.files if file.choices), None),
        "notes": {reason: int(count) for reason, count in total.notes.items() if count},
    }


def _summarise(
    transform: Callable[[Event], Event] | None, job: tuple[EventFile, range]
) -> _Summary:
    (file, entries), summary = job, _Summary()
    for entry in entries:
        event = file.read(entry, summary.notes)
        with add_file_to_errors(file.path, entry):
            event = transform(event) if transform else event
        summary.add_event(event, file.path.name)
    file.close()
    return summary
