"""`evaluate`: a finished run, tested again."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.data.module import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.assembly import build_data
from lightning_uq.experiment.crew import on_devices
from lightning_uq.experiment.retesting import retest_config
from lightning_uq.experiment.runs import Run, data_record, load_members, load_seen_images
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import parse_overrides
from lightning_uq.experiment.testing import measure

_log = logging.getLogger(__name__)


def evaluate(run: Run | str | os.PathLike[str], overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Test a finished run again, leaving its folder as it is.

    Its own data is tested on its test split. Other data, given as `data.path=…`, is tested
    whole, or on its `test` folder if it has one.

    Returns:
        The keys of `metrics.json`, and `seen_events`: how many of the tested events had trained
        the run or chosen its weights.
    """
    run = run if isinstance(run, Run) else Run(run)
    overrides = list(overrides)
    if another := [word for word in overrides if "=" not in word and Path(word).is_dir()]:
        raise InputError(f"give one run at a time, and not both {run.path} and {another[0]}")
    changes = parse_overrides(overrides)
    config = retest_config(run, changes)
    weights = load_members(run)
    with TemporaryDirectory() as scratch:
        config.data.cache = config.data.cache or _cache_beside(run) or scratch
        data = _test_data(config, run, is_saved="data.path" not in changes)
        data.check_testable()
        _log.info(f"Data: {data.describe()}")
        for line in data.notes():
            _log.info(f"Note: {line}.")
        data.compare_with(data_record(run))
        if seen := data.count_seen(load_seen_images(run)):
            _log.warning(
                f"{seen:,} of these events trained the run or chose its weights, "
                "so the results are too good."
            )
        return on_devices(config, measure, weights, data) | {"seen_events": seen}


def _test_data(config: Config, run: Run, *, is_saved: bool) -> EventDataModule:
    trained_on = data_record(run)
    lost = "Give data.path, for where it is now or for other data."
    if is_saved and not all(Path(path).exists() for path in config.data.path or ()):
        raise InputError(f"the data of {run.path} is no longer at {config.data.path}. {lost}")
    data = build_data(config, testing=True)
    if data.fingerprint == trained_on["fingerprint"]:
        return data
    known = {file["sha256"] for file in trained_on["files"]}
    if is_saved and not ("test" in data.roles and known >= {file.sha256 for file in data.files}):
        raise InputError(f"the data of {run.path} has changed since it was trained. {lost}")
    return data.for_testing_only()


def _cache_beside(run: Run) -> str | None:
    """The cache of the output folder that the run lies in, if it can be written."""
    cache = run.path.absolute().parent / "cache"
    return str(cache) if os.access(cache / "inputs", os.W_OK) else None
