"""`calibrate`: refits a finished run's scalings and prediction sets, without training."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import fit_calibration, warn_of
from lightning_uq.experiment.evaluation.finished_run import (
    REPORT_KEYS,
    choose_cache,
    own_data,
    retest_config,
    with_own_detector,
)
from lightning_uq.experiment.evaluation.ood.novelty import (
    add_novelty,
    held_out_distances,
    module_alone,
)
from lightning_uq.experiment.evaluation.run_metrics import RunMetrics
from lightning_uq.experiment.evaluation.test_loop import run_test
from lightning_uq.experiment.launch.rank_group import on_devices, starts_global_zero
from lightning_uq.experiment.runs import Run, data_record, load_calibration, load_model, results_of
from lightning_uq.experiment.studies.outputs import Folder, log_study, refresh_report, runs_under
from lightning_uq.results.run_folder import CALIBRATION, CALIBRATIONS, FIRST_CALIBRATION
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json, sole_writer, stamp_of, write_json
from lightning_uq.runtime.processes.provenance import provenance
from lightning_uq.runtime.progress import progress

_METRIC_KEYS = ("temperature", "vector", "conformal")

_log = logging.getLogger(__name__)


def calibrate(
    folder: Folder, path: Sequence[Location] = (), overrides: Iterable[str] = ()
) -> list[Run]:
    """Give runs a new calibration, which they use from then on. Their earlier ones are kept.

    It also replaces the calibration's part of their `metrics.json`, and gives a run of an earlier
    release its `novelty_p`.

    Args:
        folder: A sweep's output, or one run.
        path: Labelled events that the runs have never seen. By default, their own held-out ones.
        overrides: `conformal.level`, `calibration.name`, and data, device and logging settings.

    Returns:
        The runs.
    """
    changes, updated = parse_overrides(overrides), []
    paths = locations_of(path)
    groups, report_dir = runs_under(folder)
    runs = [run for group in groups for run in group]
    with TemporaryDirectory() as scratch:
        for run in progress(runs, label="calibrating", unit="run"):
            before, previous = stamp_of(run.path / CALIBRATION), load_calibration(run)
            level = {"conformal.level": previous.level} if previous else {}
            free: tuple[str, ...] = ("conformal.level", "calibration.name", *REPORT_KEYS)
            free += ("detector.apply",) if paths else ()
            config = retest_config(run, level | changes, free, as_saved=True)
            if previous and previous.new_images and not paths:
                _log.warning(
                    f"{run.path} was calibrated on other files, and goes back to its own events."
                )
            choose_cache(config, run, scratch)
            # `detector.apply` is about the new events, and not about the run's own.
            for_new, config = config, with_own_detector(config, run)
            data = own_data(config, run)
            new = _new_data(for_new, run, data, paths) if paths else None
            # Two at once could leave one's calibration beside the other's metrics.
            writing = sole_writer(run.path / CALIBRATION, before)
            with writing if starts_global_zero(config) else nullcontext():
                on_devices(config, _calibrate, run, data, new)
            updated.append(Run(run.path))
            tables = {f"test/{name}": (None, [updated[-1].metrics[name]]) for name in _METRIC_KEYS}
            log_study(run, config, "calibrate", tables)
    refresh_report(report_dir, config)
    return updated


def _new_data(config: Config, run: Run, own: EventDataModule, paths: list[str]) -> EventDataModule:
    config = deepcopy(config)
    config.data.path = paths
    data = build_data(config)
    # A test folder is for `evaluate`.
    roles = np.repeat([str(role) for role in data.roles], [file.events for file in data.files])
    data = data.testing_on(np.flatnonzero(roles != "test"))
    data.check_testable()
    data.compare_with(data_record(run))
    used = np.concatenate([own.seen_event_hashes(), own.dataset.event_hashes[own.split.test]])
    if seen := data.count_seen(used):
        raise InputError(
            f"{seen:,} events of {', '.join(paths)} trained or tested {run.path}, or chose its "
            "weights. Calibrate on events that are new to it."
        )
    return data


def _calibrate(
    config: Config, run: Run, data: EventDataModule, new: EventDataModule | None
) -> None:
    model = load_model(run)
    calibration = fit_calibration(config, model, new or data, run.path, is_new_data=bool(new))
    results = RunMetrics(config, model, calibration, in_full=True)
    run_test(config, model, data.shifted(config.shift), results.add)
    novelty = add_novelty(run.path, config, model, data)
    if ranks.is_global_zero():
        warn_of(calibration, config)
        metrics = {name: each for name, each in results.compute().items() if name in _METRIC_KEYS}
        record = provenance() | results.calibration_record() | {"metrics": metrics}
        if new:
            events = new.split.test[new.dataset.scored[new.split.test] > 0]
            record["files"] = [file.record() for file in new.files]
            record["profile"] = new.dataset.profile(events)
        if new and novelty:
            with module_alone(config, model) as module:
                held_out = held_out_distances(module, novelty.reference, new, new.split.test)
            record["novelty"] = held_out.record()
        _save(run, config.calibration.name, record)
        write_json(run.path / "metrics.json", run.metrics | metrics)


def _save(run: Run, name: str | None, record: dict[str, Any]) -> None:
    """Keep the latest calibration under its name, and then add this one and make it the latest."""
    results, folder = results_of(run), run.path / CALIBRATIONS
    kept = {each: read_json(folder / f"{each}.json") for each in results.calibration_names()}
    # The first has no copy yet, and an earlier release may have replaced the latest in place.
    if (latest := results.calibration()) and not _names_of(latest, kept):
        own = _unused_name(kept) if latest["name"] in kept else latest["name"]
        metrics = {key: run.metrics[key] for key in _METRIC_KEYS if key in run.metrics}
        kept[own] = {"metrics": metrics} | latest | {"name": own}
        write_json(folder / f"{own}.json", kept[own], indent=None)
    same = _names_of(record, kept)
    name = name or next(iter(same), None) or _unused_name(kept)
    # Some file systems take two names that differ in case for one.
    if name not in same and name.lower() in map(str.lower, kept):
        raise InputError(
            f"{run.path} has another calibration called {name}, which is never replaced. "
            "Choose another calibration.name."
        )
    record = {"name": name} | record
    if name not in kept:
        write_json(folder / f"{name}.json", record, indent=None)
    write_json(run.path / CALIBRATION, record, indent=None)
    _log.info(f"The calibration of {run.path.name} is now the one called {name}.")


def _names_of(record: dict[str, Any], kept: dict[str, Any]) -> list[str]:
    """Return the names of the kept calibrations that were fitted to the same values."""
    digest = digest_of(record["fit"])
    return [name for name, each in kept.items() if digest_of(each["fit"]) == digest]


def _unused_name(kept: dict[str, Any]) -> str:
    names = (f"refit{number}" for number in count(1))
    return next(name for name in names if name not in kept) if kept else FIRST_CALIBRATION
