"""Builds the config and the DataModule for testing a finished run again."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.datamodule import EventDataModule
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.loader import (
    build_config,
    flat_settings,
    read_settings,
    without_detector,
)
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch.devices import check_machine
from lightning_uq.experiment.runs import (
    Run,
    calibration_about,
    data_record,
    load_calibration,
    load_seen_event_hashes,
    record_of,
    results_of,
)
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS

# A run may be tested on another machine, so these keys are reset to their defaults.
MACHINE_KEYS = (
    "data.cache",
    "data.cache_workers",
    "data.num_workers",
    "model.engine",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
)
LOCATION_KEYS = ("data.path", "data.products.", "launch.threads", *MACHINE_KEYS)
CONFORMAL_KEYS = ("conformal.score", "conformal.per_class")
DETECTOR_KEYS = tuple(
    f"detector.{name}"
    for name in (
        *("preset", "pull.", "sigma.", "uncorrected_lifetime_ms", "true_recombination"),
        *("smearing", "seed", "apply"),
    )
)
REPORT_KEYS = ("wandb.", "report.")
_INFERENCE_KEYS = (
    "data.batch_size",
    "data.test_batch_size",
    "graph.scored",
    "graph.end_points",
    "image.always_cut_out",
    "image.min_voxels",
    "trainer.precision",
)
_PATH_HINT = "Give data.path, for where it is now"

_log = logging.getLogger(__name__)


def as_run(run: Run | str | os.PathLike[str]) -> Run:
    return run if isinstance(run, Run) else Run(run)


def changes_for(run: Run, overrides: Iterable[str]) -> dict[str, Any]:
    overrides = list(overrides)
    if another := [word for word in overrides if "=" not in word and Path(word).is_dir()]:
        raise InputError(f"give one run at a time, and not both {run.path} and {another[0]}")
    return parse_overrides(overrides)


def retest_config(
    run: Run, changes: dict[str, Any], free: Sequence[str] = (), *, as_saved: bool = False
) -> Config:
    """Return the run's config with `changes`, which must be test-time settings.

    `free` has further key prefixes to allow. `as_saved` refuses keys that change the predictions.
    """
    reset: tuple[str, ...] = (*MACHINE_KEYS, "calibration.name")
    if "data.path" in changes:
        reset += ("data.products.",)
    if "data.batch_size" in changes:
        reset += ("data.test_batch_size",)
    saved = {"data.calibration_fraction": 0} | read_settings(run.path / "config.yaml")
    # That a run's own events were simulated says nothing about any others.
    if str(saved.get("detector.apply")).lower() == "true":
        del saved["detector.apply"]
    if "detector.preset" in changes:
        # To name a preset for finished networks is to ask for its response.
        saved = without_detector(saved) | {"detector.apply": True}
    config = build_config({k: v for k, v in saved.items() if not k.startswith(reset)} | changes)
    own = () if as_saved else (*_INFERENCE_KEYS, *STRATEGIES[config.method].testing_settings)
    allowed = [
        key for key in flat_settings(config) if key.startswith((*LOCATION_KEYS, *own, *free))
    ]
    if fixed := [key for key in changes if key not in allowed]:
        hint = (
            "`calibrate` fits the sets for another level, and calibration.name chooses among them."
            if fixed[0] == "conformal.level"
            else f"You can set: {', '.join(allowed)}."
        )
        raise InputError(f"{fixed[0]} is not a test-time setting of this run. {hint}")
    check_machine(config)
    for warning in warnings_of_code(run, config):
        _warn_once(warning)
    return config


def warnings_of_code(run: Run, config: Config) -> list[str]:
    if not (edited := _edited_code(run, config)):
        return []
    return [
        f"The code of {edited} has changed since {run.path} was trained. Its results hold "
        "only if the edit left the inputs, network and prediction alone. Else fit it again."
    ]


def _edited_code(run: Run, config: Config) -> str:
    """Name the user's task or method of a run, if its code is no longer that which made the run."""
    record = record_of(run)
    hashes = {
        f"the task {config.task}": (
            record["shared_settings"].get("code"),
            TASKS.code_digest(TASKS[config.task]),
        ),
        f"the method {config.method}": (
            record["own_settings"].get("method_code"),
            STRATEGIES.code_digest(STRATEGIES[config.method]),
        ),
    }
    return " and ".join(name for name, (then, now) in hashes.items() if then and then != now)


@cache
def _warn_once(message: str) -> None:
    _log.warning(message)


def calibration_for(run: Run, config: Config) -> Calibration | None:
    """Load the run's calibration. It loses its guarantee if `config` changes the predictions."""
    if not (calibration := load_calibration(run, config.calibration.name)):
        return None
    if edited := _edited_code(run, config):
        return calibration.without_guarantee(f"the code of {edited} has changed")
    trained = build_config(read_settings(run.path / "config.yaml"))
    if reason := _other_detector(trained.detector, config.detector):
        return calibration.without_guarantee(reason)
    saved = flat_settings(trained)
    keys = ("graph.", "image.", *STRATEGIES[config.method].testing_settings)
    for key, value in flat_settings(config).items():
        if key.startswith(keys) and key != "aggregate" and value != saved[key]:
            return calibration.without_guarantee(f"they were fitted with {key}={saved[key]}")
    return calibration


def for_events(calibration: Calibration, hashes: np.ndarray, unlike: Sequence[str]) -> Calibration:
    """Take away the guarantee for events that fitted the sets, or are `unlike` those that did."""
    if fitted := int(np.isin(hashes[hashes != 0], calibration.new_images).sum()):
        return calibration.without_guarantee(
            f"{fitted:,} of these events fitted them. The scaled results are too good as well"
        )
    if unlike:
        return calibration.without_guarantee("these events are unlike those that fitted them")
    return calibration


def note_calibration(run: Run, config: Config) -> None:
    """Say which calibration is in use, if the run has several."""
    if len(names := results_of(run).calibration_names()) > 1:
        name = calibration_about(run, config.calibration.name)["name"]
        _log.info(f"Calibration: {name}. calibration.name chooses among {', '.join(names)}.")


def _other_detector(trained: DetectorConfig, tested: DetectorConfig) -> str:
    """Say why sets that were fitted under one detector need not hold under another, if so."""
    if tested.draws:
        return "they were fitted without detector.draws"
    # Other noise is the same detector.
    then, now = (replace(each, seed=0).response() for each in (trained, tested))
    if (then and then.identity) == (now and now.identity) and trained.vary == tested.vary:
        return ""
    fitted, given = (
        ", ".join(f"{key}={value}" for key, value in each.conditions().items())
        or "detector.preset=ideal"
        for each in (trained, tested)
    )
    if fitted == given and trained.vary:
        return f"they were fitted on the mixture of detector.vary={trained.vary:g}"
    return f"they were fitted with {fitted}, and these events have {given}"


def check_test_data(data: EventDataModule, run: Run) -> int:
    """Check and log the test data, and return how many of its events the run has already seen."""
    data.check_testable()
    _log.info(f"Data: {data.describe()}")
    for line in data.notes():
        _log.info(f"Note: {line}.")
    data.compare_with(data_record(run))
    if seen := data.count_seen(load_seen_event_hashes(run)):
        _log.warning(
            f"{seen:,} of these events trained the run or chose its weights, "
            "so the results are too good."
        )
    return seen


def choose_cache(config: Config, run: Run, scratch: str) -> None:
    """Use the cache that the run trained with, else its output folder's, else `scratch`."""
    saved_cache = read_settings(run.path / "config.yaml").get("data.cache")
    caches = [Path(saved_cache).expanduser()] if saved_cache else []
    caches.append(run.path.absolute().parent / "cache")
    usable = (str(cache) for cache in caches if os.access(cache / "inputs", os.W_OK))
    config.data.cache = config.data.cache or next(usable, scratch)


@contextmanager
def caching(config: Config, run: Run) -> Iterator[None]:
    with TemporaryDirectory() as scratch:
        choose_cache(config, run, scratch)
        yield


def data_to_test(config: Config, run: Run, *, is_saved: bool) -> EventDataModule:
    """Build the test data: the run's own test split, or all of other data or its `test` folder."""
    trained_on, hint = data_record(run), f"{_PATH_HINT} or for other data."
    if is_saved:
        _check_present(config, run, hint)
    # The run's own events are cached under its own detector, so only the tested ones need work.
    data = build_data(with_own_detector(config, run) if is_saved else config, testing=True)
    if data.fingerprint == trained_on["fingerprint"]:
        return data.measured_by(config.detector)
    known = {file["sha256"] for file in trained_on["files"]}
    if is_saved and not ("test" in data.roles and known >= {file.sha256 for file in data.files}):
        raise InputError(f"the data of {run.path} has changed since it was trained. {hint}")
    return data.for_testing_only().measured_by(config.detector)


def with_own_detector(config: Config, run: Run) -> Config:
    """Return a copy of a config, with the detector that the run was trained with."""
    config = deepcopy(config)
    config.detector = build_config(read_settings(run.path / "config.yaml")).detector
    return config


def own_data(config: Config, run: Run) -> EventDataModule:
    """Rebuild the DataModule that the run was trained with, including its splits."""
    _check_present(config, run, f"{_PATH_HINT}.")
    data = build_data(config)
    if data.fingerprint != data_record(run)["fingerprint"]:
        raise InputError(
            f"this needs the data that {run.path} was trained on, and {config.data.path} differs "
            f"from it. {_PATH_HINT}."
        )
    if config.init_from:
        data.seen_before = load_seen_event_hashes(run)
    return data


def _check_present(config: Config, run: Run, hint: str) -> None:
    saved = [file["path"] for file in data_record(run)["files"]]
    if any(path in saved and not Path(path).exists() for path in config.data.path or ()):
        raise InputError(f"the data of {run.path} is no longer at {config.data.path}. {hint}")
