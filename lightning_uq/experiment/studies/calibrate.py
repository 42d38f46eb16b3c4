"""`calibrate`: refits a finished run's scalings and prediction sets, without training."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lightning_uq.data.event_files import Location, locations_of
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
)
from lightning_uq.experiment.evaluation.run_metrics import RunMetrics
from lightning_uq.experiment.evaluation.test_loop import run_test
from lightning_uq.experiment.launch.rank_group import on_devices, starts_global_zero
from lightning_uq.experiment.runs import Run, data_record, load_calibration, load_model
from lightning_uq.experiment.studies.outputs import Folder, log_study, refresh_report, runs_under
from lightning_uq.results.run_folder import CALIBRATION
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import sole_writer, stamp_of, write_json
from lightning_uq.runtime.progress import progress

_METRIC_KEYS = ("temperature", "vector", "conformal")

_log = logging.getLogger(__name__)


def calibrate(
    folder: Folder, path: Sequence[Location] = (), overrides: Iterable[str] = ()
) -> list[Run]:
    """Replace the calibration of runs, and its part of their `metrics.json`.

    Args:
        folder: A sweep's output, or one run.
        path: Labelled events that the runs have never seen. By default, their own held-out ones.
        overrides: `conformal.level`, and data, device and logging settings, as `key=value`.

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
            config = retest_config(
                run, level | changes, ("conformal.level", *REPORT_KEYS), as_saved=True
            )
            if previous and previous.new_images and not paths:
                _log.warning(
                    f"{run.path} was calibrated on other files, and goes back to its own events."
                )
            choose_cache(config, run, scratch)
            data = own_data(config, run)
            new = _new_data(config, run, data, paths) if paths else None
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
    if ranks.is_global_zero():
        warn_of(calibration, config)
        metrics: dict[str, Any] = results.compute()
        write_json(run.path / CALIBRATION, results.calibration_record(), indent=None)
        write_json(run.path / "metrics.json", run.metrics | {n: metrics[n] for n in _METRIC_KEYS})
