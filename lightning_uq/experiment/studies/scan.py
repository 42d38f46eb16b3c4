"""`scan`: tests finished runs under each nuisance of their detector, or under each shift."""

import logging
import math
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.shifts import STRENGTHS, Shift
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    REPORT_KEYS,
    caching,
    own_data,
    retest_config,
)
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run, load_calibration, load_model, results_of
from lightning_uq.experiment.studies import outputs
from lightning_uq.experiment.studies.nuisances import VARIATIONS, scan_nuisances
from lightning_uq.experiment.studies.scan_points import chosen_events, measure_point, workers_for
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress
from lightning_uq.tasks import TASKS, ArrayTask
from lightning_uq.tasks.config import cache_folder

# The default strengths, which range from a good detector to a poor one.
_STRENGTHS = {
    "rotation_deg": (15, 45, 90),
    "recombination_cm_per_mev": (0.02, 0.07, 0.15),
    "lifetime_ms": (10, 3, 1),
    "diffusion_mm": (0.1, 0.5, 1.5),
    "energy_scale": (0.8, 0.9, 1.1, 1.2),
    "noise_mev": (0.02, 0.05, 0.15),
    "threshold_mev": (0.03, 0.1, 0.25),
    "dead_fraction": (0.02, 0.05, 0.15),
}
_MAX_STRENGTHS = 100

_log = logging.getLogger(__name__)


def scan(
    folder: outputs.Folder,
    overrides: Iterable[str] = (),
    *,
    seeds: int = 1,
    events: int | None = None,
) -> list[dict[str, Any]]:
    """Test runs on their own test events as the detector varies, and draw the curves in the report.

    Under a `detector.preset`, the run's own or a given one, each nuisance is moved in turn.
    Otherwise each shift is. What is finished is saved in the runs' `studies` folders, and is not
    done again.

    Args:
        folder: A sweep's output, or one run.
        overrides: `detector.pull.gain=[-1,1]`, `shift.energy_scale=[0.9,1.1]` and the like choose
            what to move, and how far.
        seeds: How many runs of each method to test.
        events: How many of the test events to use, drawn at random. By default, all.

    Returns:
        A row for each run, `shift` and `strength`. For a nuisance those are its name and pull.
    """
    if events is not None and events < 1:
        raise InputError(f"events must be at least 1, not {events}")
    changes = parse_overrides(overrides)
    given = {n: changes.pop(f"shift.{n}") for n in STRENGTHS if f"shift.{n}" in changes}
    varied = {name: changes.pop(key) for name, key in VARIATIONS.items() if key in changes}
    if given and varied:
        raise InputError("scan either shift.* or detector.*, one at a time")
    groups, home = outputs.runs_under(folder, seeds)
    free: tuple[str, ...] = ("shift.seed", "shift.pitch_mm", *REPORT_KEYS)
    free += () if given else ("detector.preset", "detector.sigma.", "detector.seed")
    rows: list[dict[str, Any]] = []
    for runs in groups:
        configs = {run: retest_config(run, changes, free, as_saved=True) for run in runs}
        if configs := {run: each for run, each in configs.items() if not each.shift.strengths()}:
            first, config = next(iter(configs.items()))
            if varied or not (given or config.detector.is_ideal):
                rows += scan_nuisances(configs, varied, events)
            else:
                rows += _scan_group(configs, _shifts(first, config, given), events)
    if not rows:
        raise InputError(f"every run in {home} was tested under a shift. Scan unshifted ones.")
    if older := sorted({row["run"] for row in rows if "accuracy_error" not in row}):
        _log.warning(
            f"An earlier release scanned {', '.join(older)}, and saved no errors. To get them, "
            "delete studies/shift_*.json there, and scan again."
        )
    outputs.refresh_report(home, config)
    return rows


def _shifts(run: Run, config: Config, given: dict[str, Any]) -> dict[str, list[Shift]]:
    """Return the shifts to test for each name, sorted by strength, including no shift."""
    names = ["rotation_deg"] if issubclass(TASKS[config.task], ArrayTask) else _STRENGTHS
    shifts = {}
    for name, values in (given or {name: list(_STRENGTHS[name]) for name in names}).items():
        values = values if isinstance(values, list) else [values]
        if not 0 < len(values) <= _MAX_STRENGTHS:
            raise InputError(f"shift.{name} needs from 1 to {_MAX_STRENGTHS} values")
        fixed = {"shift.seed": config.shift.seed, "shift.pitch_mm": config.shift.pitch_mm}
        typed = [
            retest_config(run, fixed | {f"shift.{name}": v}, ("shift.",)).shift for v in values
        ]
        by_strength = {_strength(name, shift): shift for shift in [*typed, config.shift]}
        shifts[name] = [by_strength[strength] for strength in sorted(by_strength)]
    return shifts


def _strength(name: str, shift: Shift) -> float:
    value = getattr(shift, name)
    return 1 / (value or math.inf) if name == "lifetime_ms" else value


def _test_shift(
    data: EventDataModule, scratch: Path, point: tuple[Shift, dict[Run, Config]]
) -> list[dict[str, Any]]:
    """Test runs under one shift. Its inputs are cached only meanwhile, to save disk space."""
    shift, configs = point
    with TemporaryDirectory(dir=scratch, prefix=".partial-") as cache:
        data = data.shifted(shift, Path(cache))
        return [
            on_devices(config, measure_point, load_model(run), data, load_calibration(run)).metrics
            for run, config in configs.items()
        ]


@dataclass(frozen=True)
class _Curve:
    """The scan of one shift. Its repr keys saved results, so keep the class and field names."""

    name: str
    shifts: Sequence[Shift]
    events: int

    def saved(self, run: Run) -> list[dict[str, Any]]:
        study = results_of(run).study(f"shift_{self.name}")
        return study["rows"] if study and study["for"] == self._cache_key(run) else []

    def save(self, run: Run, results: Sequence[dict[str, Any]]) -> None:
        rows = [
            {"strength": _strength(self.name, shift)} | result
            for shift, result in zip(self.shifts, results, strict=True)
        ]
        content = {"for": self._cache_key(run), "events": self.events, "rows": rows}
        content["calibration"] = run.metrics.get("conformal")
        outputs.save_study(run, f"shift_{self.name}", content)

    def _cache_key(self, run: Run) -> str:
        return digest_of([repr(self), run.metrics])


def _scan_group(
    configs: dict[Run, Config], shifts: dict[str, list[Shift]], events: int | None
) -> list[dict[str, Any]]:
    """Scan runs that share a dataset, and skip the curves that are already saved."""
    first, config = next(iter(configs)), deepcopy(next(iter(configs.values())))
    with caching(config, first):
        data = chosen_events(own_data(config, first), events)
        curves = [_Curve(name, each, len(data.split.test)) for name, each in shifts.items()]
        lacking = [{r: c for r, c in configs.items() if not curve.saved(r)} for curve in curves]
        pending = [(curve, runs) for curve, runs in zip(curves, lacking, strict=True) if runs]
        updated = {run: each for _, runs in pending for run, each in runs.items()}
        if pending:
            _test_curves(config, data, pending, updated)
    for run, own in updated.items():
        tables = {curve.name: ("strength", curve.saved(run)) for curve in curves}
        outputs.log_study(run, own, "scan", tables)
    return [
        {"run": run.path.name, "method": run.metrics["method"], "shift": curve.name} | row
        for curve in curves
        for run in configs
        for row in curve.saved(run)
    ]


def _test_curves(
    config: Config,
    data: EventDataModule,
    pending: Sequence[tuple[_Curve, dict[Run, Config]]],
    all_runs: dict[Run, Config],
) -> None:
    scratch = cache_folder(config)
    scratch.mkdir(parents=True, exist_ok=True)
    points = [(config.shift, all_runs)]
    for curve, runs in pending:
        points += [(shift, runs) for shift in curve.shifts if shift.strengths()]
    tested = map_on_cores(partial(_test_shift, data, scratch), points, workers_for(config))
    results = iter(progress(tested, label="scanning", unit="strength", total=len(points)))
    unshifted = dict(zip(all_runs, next(results), strict=True))
    for curve, runs in pending:
        found = [
            dict(zip(runs, next(results), strict=True)) if shift.strengths() else unshifted
            for shift in curve.shifts
        ]
        for run in runs:
            curve.save(run, [each[run] for each in found])
