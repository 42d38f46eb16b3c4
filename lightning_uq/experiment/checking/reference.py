"""The sums of a run's held-out events, and their templates. They are kept in the run's folder."""

import io
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from lightning_uq.data.event import UNKNOWN, Event, majority_class
from lightning_uq.data.labels import particle_table
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.experiment.checking.pulls import Templates
from lightning_uq.experiment.checking.reducer import Reducer
from lightning_uq.experiment.checking.sums import Sums, voxel_sums
from lightning_uq.experiment.checking.variations import Variations
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import caching, own_data
from lightning_uq.experiment.predicting.predictor import Predictor
from lightning_uq.experiment.runs import Run
from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.progress import progress

# Raise this whenever the same run would give other sums or templates.
_REVISION = 1
# The most events, and voxels in their files, that each step takes.
REFERENCE, AT_PULLS, TEMPLATES = (2000, 4_000_000), (2000, 1_600_000), (400, 400_000)
_FEWEST_BY_VOXELS = 60
_SEMANTIC = "semantic class"
_SHAPES = ("shape", _SEMANTIC)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reference:
    """What `check` needs of a run's events. `hashes` has those of all of them."""

    sums: Sums
    templates: Templates
    variations: Variations
    hashes: np.ndarray


def missing_truth(event: Event, *, is_graph: bool) -> tuple[str, ...]:
    """Name what an event lacks of its particles, and would change its inputs."""
    if event.particle is None:
        return ()
    names = ("start", "end") if is_graph else ("primary",)
    missing = tuple(name for name in names if getattr(event.particles, name, None) is None)
    if is_graph and event.semantic is None and not (particle_table(event).shape >= 0).any():
        return (*missing, _SEMANTIC)
    return (*missing, "shape") if event.particles is None else missing


class HeldOutEvents:
    """A run's calibration, test and validation events, in that order and each part shuffled.

    Args:
        config: The run's own.
        run: The run.
        reducer: Its network.
        missing: What `missing_truth` says of the events to compare with. It is hidden in these too.
    """

    def __init__(
        self, config: Config, run: Run, reducer: Reducer, missing: tuple[str, ...] = ()
    ) -> None:
        self._config, self._run, self._reducer, self._missing = config, run, reducer, missing

    def reference(self) -> Reference:
        """Load the reference from the run's folder, or make it and save it there."""
        made_by = Predictor(self._config, self._run).attributes["digest"]
        name = digest_of([_REVISION, made_by, self._missing, self._reducer.novelty is None])
        path = self._run.path / "check" / f"{name[:16]}.npz"
        try:
            with np.load(path, allow_pickle=False) as saved:
                return self._from_arrays(saved)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            _log.info("Measuring the run's held-out events. Later checks will reuse this.")
        arrays = self._measure()
        try:
            _save(arrays, path)
        except OSError as error:
            _log.warning(f"The next check will be as slow, since {error}")
        return self._from_arrays(arrays)

    def events(self, limits: tuple[int, int]) -> list[Event]:
        dataset, order, _ = self._data
        events, voxels = [], 0
        for index in order[: limits[0]].tolist():
            events.append(self._like_the_files(dataset.read(index)))
            voxels += len(events[-1])
            if voxels >= limits[1] and len(events) >= _FEWEST_BY_VOXELS:
                break
        return events

    def sums(self, events: Iterable[Event], variations: Variations, transform: Any) -> Sums:
        reducer, shown = self._reducer, progress(events, label="simulation", unit="event")
        converted = ((event, reducer.convert(event)[0], True) for event in map(transform, shown))
        return Sums.of(reducer.rows(converted, variations.geometry, by_class=True))

    def at_pulls(self, variations: Variations, pulls: Mapping[str, float]) -> Sums:
        possible = {name: variations.nearest_possible(name, pull) for name, pull in pulls.items()}
        return self.sums(self.events(AT_PULLS), variations, variations.at(possible))

    def templates(self, variations: Variations) -> Templates:
        events = self.events(TEMPLATES)

        def measured(**pulls: float) -> Sums:
            transform = variations.at(pulls)
            return Sums.of(voxel_sums(transform(each), variations.geometry) for each in events)

        points = progress(variations.points(), label="nuisances", unit="point")
        return Templates.of(measured(), ((n, pull, measured(**{n: pull})) for n, pull in points))

    @cached_property
    def _data(self) -> tuple[Any, np.ndarray, np.ndarray]:
        cache = self._config.data.cache
        with caching(self._config, self._run):
            data = own_data(self._config, self._run)
            hashes = np.array(data.dataset.event_hashes)
        self._config.data.cache = cache
        parts = data.split.calibration, data.split.test, data.split.val
        order = np.concatenate([np.random.RandomState(0).permutation(part) for part in parts])
        return data.dataset, order, hashes

    def _measure(self) -> dict[str, np.ndarray]:
        events = self.events(REFERENCE)
        width, is_measured = events[0].grid[0], any(each.is_measured for each in events)
        variations = Variations(self._config.detector, width, is_measured)
        sums, templates = (
            self.sums(events, variations, variations.at({})),
            self.templates(variations),
        )
        return {
            **{f"sums.{name}": each for name, each in sums.arrays.items()},
            **{f"templates.{name}": each for name, each in vars(templates).items()},
            "width": np.array(width),
            "is_measured": np.array(is_measured),
            "hashes": self._data[2],
        }

    def _from_arrays(self, arrays: Mapping[str, np.ndarray]) -> Reference:
        def under(prefix: str) -> dict[str, np.ndarray]:
            return {
                key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
            }

        detector = self._config.detector
        variations = Variations(detector, int(arrays["width"]), bool(arrays["is_measured"]))
        templates = Templates(**under("templates."))
        return Reference(Sums(under("sums.")), templates, variations, arrays["hashes"])

    def _like_the_files(self, event: Event) -> Event:
        if not self._missing or event.particles is None or event.particle is None:
            return event
        hidden: dict[str, Any] = {name: None for name in self._missing if name not in _SHAPES}
        if _SEMANTIC in self._missing:
            hidden["shape"] = np.full_like(event.particles.shape, UNKNOWN)
            return replace(event, semantic=None, particles=replace(event.particles, **hidden))
        if "shape" in self._missing and event.semantic is not None:
            hidden["shape"] = majority_class(event.particle, event.semantic, len(event.particles))
        return replace(event, particles=replace(event.particles, **hidden))


def _save(arrays: dict[str, Any], path: Path) -> None:
    # Through a buffer, since NumPy does not report every failed write to a file.
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())
