"""The part of `scan` that moves a detector's nuisances, and tries detectors unlike the preset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.detector import NUISANCES, Response
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.preset import RECOMBINATION_MODELS
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    caching,
    own_data,
    with_own_detector,
)
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run, load_calibration, load_model, results_of
from lightning_uq.experiment.studies import outputs
from lightning_uq.experiment.studies.scan_points import (
    Point,
    chosen_events,
    measure_point,
    workers_for,
)
from lightning_uq.report.nuisance_scans import STUDY, largest_effects
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress
from lightning_uq.tasks.config import cache_folder

_PULLS = (-6, -3, -2, -1, 1, 2, 3, 6)
_OTHERS: dict[str, Sequence[Any]] = {
    "true_recombination": RECOMBINATION_MODELS,
    "uncorrected_lifetime_ms": (10.0, 3.0, 1.0),
    "smearing": (0.15,),
}
# What a scan can move, and the key that chooses its values.
VARIATIONS = {name: f"detector.pull.{name}" for name in NUISANCES}
VARIATIONS |= {name: f"detector.{name}" for name in _OTHERS}
_MAX_VALUES = 100


@dataclass(frozen=True)
class _Variation:
    """One point of one run. `strength` is a pull, counted from the run's own, or else a value."""

    name: str
    strength: Any
    detector: DetectorConfig


class _RunScan:
    """The variations that are asked of one run, and the rows that it has so far."""

    def __init__(self, run: Run, config: Config, given: Mapping[str, Any], events: int) -> None:
        self.run, self.config, self._events = run, config, events
        self._response = _response(config.detector)
        self._trained = with_own_detector(config, run).detector
        self.variations = list(self._variations(given))
        sigmas = dict(self._response.preset.sigmas)
        self._key = digest_of([self._response.identity, sigmas, events, run.metrics])
        saved = results_of(run).study(STUDY) or {}
        rows = saved["rows"] if saved.get("for") == self._key else []
        self._rows = {(row["shift"], row["strength"]): row for row in rows}

    def pending(self) -> list[_Variation]:
        return [each for each in self.variations if (each.name, each.strength) not in self._rows]

    def add(self, variation: _Variation, point: Point, nominal: Point) -> None:
        """Save a point at once, so that a stopped scan keeps it."""
        name, strength = variation.name, variation.strength
        self._rows[name, strength] = self._row(name, strength, point, nominal)
        if name in NUISANCES:
            self._rows[name, 0] = self._row(name, 0.0, nominal, nominal)
        rows = sorted(self._rows.values(), key=_place)
        ranks = {row["shift"]: n for n, row in enumerate(largest_effects(rows), start=1)}
        for row in rows:
            row["rank"] = ranks.get(row["shift"])
        words = [f"{key}={value}" for key, value in self.config.detector.conditions().items()]
        content = {"for": self._key, "events": self._events, "detector": ", ".join(words)}
        content |= {"sigmas": dict(self._response.preset.sigmas), "rows": rows}
        content["nominal"] = self._row("nominal", 0.0, nominal, nominal)
        content["calibration"] = self.run.metrics.get("conformal")
        outputs.save_study(self.run, STUDY, content)

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows that were asked for, with each nuisance's nominal one."""
        asked = {
            (each.name, strength) for each in self.variations for strength in (each.strength, 0)
        }
        return sorted((row for key, row in self._rows.items() if key in asked), key=_place)

    def _row(self, name: str, strength: Any, point: Point, nominal: Point) -> dict[str, Any]:
        row = {"shift": name, "strength": strength, "vary": self._trained.vary}
        row["unseen"] = not self._was_trained_on(name, strength)
        return row | point.metrics | point.sums.changes_from(nominal.sums)

    def _was_trained_on(self, name: str, strength: Any) -> bool:
        trained, ours = self._trained.response(), self._response
        # Noise of another seed is the same detector.
        if not trained or trained.identity[:-1] != ours.identity[:-1]:
            return False
        if not strength:
            return True
        if name == "uncorrected_lifetime_ms":
            # The loss that it leaves, as an error of the corrected lifetime.
            name, distance = "lifetime", ours.preset.lifetime_ms**2 / strength
        elif name in NUISANCES:
            distance = abs(strength) * ours.preset.sigmas[name]
        else:
            return False
        return distance <= self._trained.vary * trained.preset.sigmas.get(name, 0) * (1 + 1e-9)

    def _variations(self, given: Mapping[str, Any]) -> Iterator[_Variation]:
        """Yield those that are `given`, or else the default ones that this detector allows."""
        for name, values in given.items():
            values = values if isinstance(values, list) else [values]
            if not 0 < len(values) <= _MAX_VALUES:
                raise InputError(f"{VARIATIONS[name]} needs from 1 to {_MAX_VALUES} values")
            for value in values:
                yield self._variation(name, value)
        defaults = dict.fromkeys(self._response.nuisances, _PULLS) | _OTHERS
        for name, values in () if given else defaults.items():
            for value in values:
                with suppress(InputError):
                    variation = self._variation(name, value)
                    if _response(variation.detector).identity != self._response.identity:
                        yield variation

    def _variation(self, name: str, value: Any) -> _Variation:
        detector = deepcopy(self.config.detector)
        typed = _typed(name, value)
        if name in NUISANCES:
            setattr(detector.pull, name, getattr(detector.pull, name) + typed)
        else:
            setattr(detector, name, typed)
        # The range of the training is no part of the tested detector.
        detector.vary = 0
        detector.settle()
        return _Variation(name, typed, detector)


def scan_nuisances(
    configs: Mapping[Run, Config], given: Mapping[str, Any], events: int | None
) -> list[dict[str, Any]]:
    """Scan runs that share their data, and skip the points that are saved already.

    `given` has the values to try for some of `VARIATIONS`. If it is empty, all are scanned.
    """
    first, config = next(iter(configs)), deepcopy(next(iter(configs.values())))
    _response(config.detector)
    with caching(config, first):
        data = chosen_events(own_data(with_own_detector(config, first), first), events)
        scans = [_RunScan(run, own, given, len(data.split.test)) for run, own in configs.items()]
        updated = [each for each in scans if each.pending()]
        if updated:
            _test_pending(config, data, updated)
    for each in updated:
        rows = each.rows()
        tables: Any = {n: ("strength", [r for r in rows if r["shift"] == n]) for n in NUISANCES}
        outputs.log_study(each.run, each.config, "scan", tables)
    rows = [
        {"run": each.run.path.name, "method": each.run.metrics["method"]} | row
        for each in scans
        for row in each.rows()
    ]
    return sorted(rows, key=lambda row: list(VARIATIONS).index(row["shift"]))


def _test_pending(config: Config, data: EventDataModule, scans: Sequence[_RunScan]) -> None:
    """Make the inputs under each detector once, for all the runs that need them."""
    wanted: list[tuple[_RunScan, _Variation]] = [
        *((each, _Variation("nominal", 0, each.config.detector)) for each in scans),
        *((each, variation) for each in scans for variation in each.pending()),
    ]
    groups: dict[str, list[tuple[_RunScan, _Variation]]] = {}
    for scan, variation in wanted:
        key = digest_of(_response(variation.detector).identity)
        groups.setdefault(key, []).append((scan, variation))
    jobs = [
        (group[0][1].detector, [(scan.run, scan.config) for scan, _ in group])
        for group in groups.values()
    ]
    scratch = cache_folder(config)
    scratch.mkdir(parents=True, exist_ok=True)
    tested = map_on_cores(partial(_test_detector, data, scratch), jobs, workers_for(config))
    nominal: dict[_RunScan, Point] = {}
    results = progress(tested, label="scanning", unit="detector", total=len(jobs))
    for group, points in zip(groups.values(), results, strict=True):
        for (scan, variation), point in zip(group, points, strict=True):
            if variation.name == "nominal":
                nominal[scan] = point
            else:
                scan.add(variation, point, nominal[scan])


def _test_detector(
    data: EventDataModule, scratch: Path, job: tuple[DetectorConfig, list[tuple[Run, Config]]]
) -> list[Point]:
    """Test runs under one detector. Its inputs are cached only meanwhile, to save disk space."""
    detector, runs = job
    with TemporaryDirectory(dir=scratch, prefix=".partial-") as cache:
        data = data.measured_by(detector, Path(cache))
        return [
            on_devices(config, measure_point, load_model(run), data, load_calibration(run))
            for run, config in runs
        ]


def _response(detector: DetectorConfig) -> Response:
    if not (response := detector.response()):
        raise InputError(
            "this run has the ideal detector, which has no nuisance to move. Add "
            "detector.preset=icarus, sbnd, dune_nd or a YAML file."
        )
    return response


def _typed(name: str, value: Any) -> Any:
    if name == "true_recombination":
        return str(value).lower()
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{VARIATIONS[name]} must be numbers, not {value!r:.40}") from None


def _place(row: Mapping[str, Any]) -> tuple[int, Any]:
    return list(VARIATIONS).index(row["shift"]), row["strength"]
