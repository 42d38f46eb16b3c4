"""Where a selection and its interactions come from: YAML, SPINE's files, or runs and events."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lightning_uq.calibration.novelty import Novelty
from lightning_uq.calibration.scaling import Scaling
from lightning_uq.data.event import EVENT_IDS, UNKNOWN, Event, image_digest
from lightning_uq.data.event_files import Events
from lightning_uq.data.inputs.converter import concat_stats, differences, format_notes, profile
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.detector import Response
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.response import CALIBRATION_NUISANCES
from lightning_uq.detector.transforms import DetectorTransform, has_truth
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    caching,
    calibration_for,
    own_data,
    with_own_detector,
)
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.runs import (
    Run,
    data_record,
    load_model,
    load_novelty,
    load_seen_event_hashes,
    record_of,
)
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files.yaml_files import read_yaml
from lightning_uq.runtime.progress import progress
from lightning_uq.scoring.spine_interactions import has_neutrinos, read_interactions
from lightning_uq.selection import reconstruction
from lightning_uq.selection.definition import PACKAGED, Selection
from lightning_uq.selection.interactions import EventBlock
from lightning_uq.selection.reconstruction import Geometry
from lightning_uq.tasks import TASKS, MultiParticle

# One block of the same events for each model.
Blocks = list[EventBlock]

_MOST_KEPT_VALUES = 2**27

_log = logging.getLogger(__name__)


def load_selection(name: str | os.PathLike[str]) -> Selection:
    """Read a YAML file, or a packaged selection by its name in any letter case."""
    path = Path(name).expanduser()
    if not path.is_file():
        packaged = {key.lower(): each for key, each in PACKAGED.items()}
        if str(name).lower() not in packaged:
            raise InputError(
                f"{name}: no such selection. Give a YAML file, or one of: {', '.join(PACKAGED)}."
            )
        path = packaged[str(name).lower()]
    content = read_yaml(path)
    with add_file_to_errors(path):
        return Selection.from_yaml(path.stem, content)


class Source(Protocol):
    """Gives the interactions of files, as one or more models see them.

    Attributes:
        paths: The sample's files.
        scalings: For each model, the calibration of its particles' probabilities.
        notes: What the user must know of the results, as sentences.
    """

    paths: Sequence[Path]
    scalings: Sequence[Scaling | None]
    notes: list[str]

    def sample(self) -> Iterator[Blocks]: ...

    def held_out(self, paths: Sequence[Path] | None) -> Iterator[Blocks]:
        """Yield labelled events that trained no model: those of `paths`, or the source's own."""

    def read(self, paths: Sequence[Path], *, is_observed: bool = False) -> Iterator[Blocks]:
        """Yield the events of other files: a variation, or the observed data."""


class SpineSource:
    scalings: Sequence[Scaling | None] = (None,)

    def __init__(self, paths: Sequence[Path], selection: Selection) -> None:
        self.paths, self._columns = paths, list(selection.particle_cuts)
        self.only_neutrinos = has_neutrinos(paths)
        self.notes = ["SPINE's interactions and primary flags are taken as certain."]

    def sample(self) -> Iterator[Blocks]:
        return self.read(self.paths)

    def held_out(self, paths: Sequence[Path] | None) -> Iterator[Blocks]:
        return self.read(paths or ())

    def read(self, paths: Sequence[Path], *, is_observed: bool = False) -> Iterator[Blocks]:
        for block in read_interactions(paths, self._columns, only_neutrinos=self.only_neutrinos):
            yield [block]


@dataclass(frozen=True)
class _Part:
    """Some of the events of some files."""

    events: Events
    indices: np.ndarray


class RunSource:
    """Puts events through a detector once, and then through the network of each run.

    The runs must agree in `sharing_key`. With no `paths`, the sample is their test split.
    `simulates_observed` sends observed events through the detector, even if they have no truth.

    Attributes:
        response: The sample's detector, or None for an ideal one.
        nuisances: Those that can be moved in the sample's events, once it has been read.
    """

    def __init__(
        self,
        configs: dict[Run, Config],
        paths: Sequence[Path],
        selection: Selection,
        *,
        simulates_observed: bool = False,
    ) -> None:
        self._runs, (run, config) = list(configs), next(iter(configs.items()))
        if not issubclass(TASKS[config.task], MultiParticle):
            raise InputError(
                f"a selection needs the class of each particle of an event, which the task mpv "
                f"gives, and {run.path} is of the task {config.task}"
            )
        self._config, self.response = config, config.detector.response()
        self.notes = [
            "The grouping of voxels into particles and interactions, and the primary flags, are "
            "the files' own. In a simulation they are true ones. The budget has no term for them."
        ]
        if unknown := [name for name in config.data.leave_out or () if name in selection.primaries]:
            self.notes.append(
                f"The selection counts the class {', '.join(unknown)}, which the run was trained "
                "without (data.leave_out), and so takes for others."
            )
        self._modules = [_module(each, own, selection) for each, own in configs.items()]
        self.scalings: Sequence[Scaling | None] = [
            found.scalings[own.calibration.scaling]
            if (found := calibration_for(each, own))
            else None
            for each, own in configs.items()
        ]
        named = self._whole(paths) if paths else None
        self._own = self._own_split(run, is_needed=not paths)
        self._sample = named or self._own["test"]
        self.paths: Sequence[Path] = [file.path for file in self._sample.events.files]
        self._held_out_hashes: list[int] = []
        self.nuisances = self.response.nuisances if self.response else ()
        self._simulates_observed = simulates_observed
        self._properties = self._modules[0].build_inputs(config)[0].input_properties
        self._traits: dict[str, str] = {}
        # `detector.apply` is about the files that are named. A run knows what its own events are.
        trained = with_own_detector(config, run).detector
        is_known = bool(paths) or not trained.is_ideal
        self._held_out_apply = trained.apply if is_known else config.detector.apply
        self._apply = config.detector.apply if paths else self._held_out_apply

    @staticmethod
    def sharing_key(run: Run, config: Config) -> str:
        """What runs must have in common to share their events and inputs."""
        data, response = config.data, config.detector.response()
        split = record_of(run)["shared_settings"]
        inputs = (
            config.task,
            vars(config).get("graph"),
            data.leave_out,
            data.products,
            config.shift.pitch_mm,
        )
        return repr(
            [split["fingerprint"], split["split"], *inputs, response, config.detector.apply]
        )

    def sample(self) -> Iterator[Blocks]:
        hashes: list[int] = []
        stats: list[np.ndarray] = []
        notes, apply = Counter[str](), self._apply
        for chunk, ids in self._chunks(self._sample, notes, "selecting"):
            hashes += map(image_digest, chunk)
            if apply is False or any(event.is_measured for event in chunk):
                self.nuisances = tuple(n for n in self.nuisances if n in CALIBRATION_NUISANCES)
            yield from self._predict(chunk, ids, [self.response], apply, stats)
        run, found = self._runs[0], concat_stats(stats)
        self._traits = profile(found, self._properties)["traits"]
        self.notes += differences(data_record(run), {self.paths[0]: found}, self._properties)
        for line in format_notes(notes):
            _log.info(f"Note: {line}.")
        used = np.setdiff1d(np.r_[load_seen_event_hashes(run), self._held_out_hashes], [0])
        if seen := int(np.isin(hashes, used.astype(np.int64)).sum()):
            self.notes.append(
                f"{seen:,} of these events trained the run or calibrated the selection, so the "
                "results are too good."
            )

    def held_out(self, paths: Sequence[Path] | None) -> Iterator[Blocks]:
        # A pull is what the analysis does not know of, so nothing is fitted under one.
        nominal = Response(self.response.preset, seed=self.response.seed) if self.response else None
        apply, simulated = self._held_out_apply, 0
        if part := self._whole(paths) if paths else self._own.get("held_out"):
            for chunk, ids in self._chunks(part, Counter(), "calibrating"):
                self._held_out_hashes += map(image_digest, chunk)
                simulated += sum(not event.is_measured for event in chunk)
                yield from self._predict(chunk, ids, [nominal], apply, [])
        if paths and nominal and simulated and apply is not False and self._apply is False:
            self.notes.append(
                f"{simulated:,} events of select.held_out were taken as deposits, and went through "
                "the detector. If they are measured already, mark them with "
                "`prepare FILE --output MARKED detector.apply=false`."
            )

    def read(self, paths: Sequence[Path], *, is_observed: bool = False) -> Iterator[Blocks]:
        stats: list[np.ndarray] = []
        apply = self._config.detector.apply
        for chunk, ids in self._chunks(self._whole(paths), Counter(), "selecting"):
            is_data = is_observed and not (self._simulates_observed or has_truth(chunk[0]))
            yield from self._predict(chunk, ids, [None if is_data else self.response], apply, stats)
        if stats:
            self._compare_with_sample(paths[0], concat_stats(stats))

    def _compare_with_sample(self, path: Path, stats: np.ndarray) -> None:
        """Inputs of another kind change the yields, which would pass for a signal or a shift."""
        traits = profile(stats, self._properties)["traits"]
        for each in self._properties:
            ours, theirs = self._traits.get(each.name), traits[each.name]
            if ours and theirs and ours != theirs:
                raise InputError(
                    f"the sample has {ours} {each.name}, but {path} has {theirs} ones, so their "
                    f"yields cannot be compared. {each.advice}"
                )
        self.notes += differences(data_record(self._runs[0]), {path: stats}, ())

    def varied(self, responses: Sequence[Response]) -> Iterator[tuple[int, Blocks]]:
        """Yield the sample's blocks under each response, with the response's number."""
        for chunk, ids in self._chunks(self._sample, Counter(), "varying the detector"):
            yield from enumerate(self._predict(chunk, ids, responses, self._apply, []))

    def _whole(self, paths: Sequence[Path]) -> _Part:
        events = Events(paths, self._config.data.products)
        # A file of the wrong kind should be found before the long work.
        files, entries = events.locate(np.arange(len(events)))
        for index in np.flatnonzero(entries == 0).tolist():
            event = events.read(index, Counter())
            with add_file_to_errors(events.files[files[index]].path, 0):
                reconstruction.check_interactions(event)
        return _Part(events, np.arange(len(events)))

    def _own_split(self, run: Run, *, is_needed: bool) -> dict[str, _Part]:
        try:
            config = with_own_detector(self._config, run)
            with caching(config, run):
                data = own_data(config, run)
        except InputError as error:
            if is_needed:
                raise
            _log.warning(f"The run's own held-out events cannot be used, since {error}")
            return {}
        events = Events([file.path for file in data.files], self._config.data.products)
        held_out = np.union1d(data.split.val, data.split.calibration)
        return {"test": _Part(events, data.split.test), "held_out": _Part(events, held_out)}

    def _chunks(
        self, part: _Part, notes: Counter[str], label: str
    ) -> Iterator[tuple[list[Event], dict[str, np.ndarray]]]:
        size = self._config.data.test_batch_size or self._config.data.batch_size
        for first in progress(range(0, len(part.indices), size), label=label, unit="batch"):
            indices = part.indices[first : first + size]
            chunk = [part.events.read(index, notes) for index in indices.tolist()]
            ids = dict(zip(("file", "event"), part.events.locate(indices), strict=True))
            for event, file, entry in zip(chunk, ids["file"], ids["event"], strict=True):
                with add_file_to_errors(part.events.files[file].path, entry):
                    reconstruction.check_interactions(event)
            for name in EVENT_IDS:
                ids[name] = np.array([event.scalars().get(name, UNKNOWN) for event in chunk])
            yield chunk, ids

    def _predict(
        self,
        chunk: Sequence[Event],
        ids: dict[str, np.ndarray],
        responses: Sequence[Response | None],
        apply: bool | None,
        stats: list[np.ndarray],
    ) -> Iterator[Blocks]:
        config = self._config
        pitch = self.response.preset.pitch_cm if self.response else config.shift.pitch_mm / 10
        simulated = Geometry.of(chunk, pitch, config.select, true_vertex=True)
        truth = reconstruction.true_interactions(chunk, simulated)
        for response in responses:
            events = [_measured(event, response, apply) for event in chunk]
            geometry = Geometry.of(events, pitch, config.select, true_vertex=False)
            batch = self._modules[0]._batch(events, count(), stats)
            # The same events get the same dropout masks under every detector, as far as they can.
            seed = int(ids["event"][0] + (ids["file"][0] << 20))
            yield [
                reconstruction.event_block(
                    events, geometry, truth, ids, **_answers(each, batch, seed)
                )
                for each in self._modules
            ]


def _measured(event: Event, response: Response | None, apply: bool | None) -> Event:
    """Of an event that is measured already, a response moves only the calibration."""
    if response is None:
        return event
    return DetectorTransform(response, False if event.is_measured else apply)(event)


def _module(run: Run, config: Config, selection: Selection) -> Any:
    """Return the run's module, for events that have been through the detector already."""
    config = deepcopy(config)
    config.detector = DetectorConfig()
    module = build_module(config, load_model(run))
    module.most_kept_values = _MOST_KEPT_VALUES
    if limits := selection.particle_cuts.get("novelty_p"):
        module.novelty = _novelty_for_veto(run, config, limits[0])
    return module


def _novelty_for_veto(run: Run, config: Config, cut: float) -> Novelty:
    if not (novelty := load_novelty(run, config.calibration.name)):
        raise InputError(
            f"particle_cuts names novelty_p, and {run.path} has no reference set for it. "
            f"`calibrate {run.path}` adds one, without training."
        )
    if 0 < cut <= novelty.smallest_p:
        raise InputError(
            f"particle_cuts.novelty_p.min is {cut:g}, which would veto nothing: the "
            f"{novelty.held_out.events:,} held-out events of {run.path} give no p-value under "
            f"{novelty.smallest_p:.3g}. Raise the cut, or give `calibrate` more events."
        )
    return novelty


def _answers(module: Any, batch: Any, seed: int) -> dict[str, Any]:
    with ranks.alone():
        found = module.predict_step(batch, seed)
    if found.samples is None and found.by_sample_count:
        raise InputError(
            "the passes of a batch are too many to hold at once. Lower data.test_batch_size, or "
            "the passes."
        )
    columns = {name: getattr(found, name) for name in ("entropy", "aleatoric", "epistemic")}
    columns |= {name: each for name, each in found.extras.items() if each.ndim == 1}
    return {name: getattr(found, name).numpy() for name in ("event", "item", "predicted")} | {
        "probs": (found.probs[None] if found.samples is None else found.samples).double().numpy(),
        "columns": {name: each.numpy() for name, each in columns.items()},
    }
