"""`evaluate`: a finished run, tested again."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.data.module import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.assembly import build_data, hardware
from lightning_uq.experiment.config import build_config, flat_settings, read_settings
from lightning_uq.experiment.runs import Run, data_record, load_members, load_seen_images
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import parse_overrides
from lightning_uq.experiment.testing import measure
from lightning_uq.strategies import STRATEGIES

_TEST_TIME_KEYS = (
    "data.path",
    "data.batch_size",
    "data.num_workers",
    "data.cache",
    "graph.scored",
    "graph.end_points",
    "image.always_cut_out",
    "image.min_voxels",
    "model.engine",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.precision",
)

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
    config = _test_config(run, changes)
    hardware(config)
    weights = load_members(run)
    with TemporaryDirectory() as scratch:
        config.data.cache = config.data.cache or scratch
        data = _test_data(config, run, is_saved="data.path" not in changes)
        data.check_testable()
        _log.info(f"Data: {data.describe()}")
        data.compare_traits(data_record(run)["traits"])
        if seen := data.count_seen(load_seen_images(run)):
            _log.warning(
                f"{seen:,} of these events trained the run or chose its weights, "
                "so the results are too good."
            )
        return measure(config, weights, data) | {"seen_events": seen}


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


def _test_config(run: Run, changes: dict[str, Any]) -> Config:
    # The machine and the cache folder of the training need not be those of the test.
    here = {
        "trainer.accelerator": "auto",
        "trainer.devices": "1",
        "data.cache": None,
        "model.engine": "auto",
    }
    saved = read_settings(run.path / "config.yaml")
    saved |= {key: value for key, value in here.items() if key in saved}
    config = build_config(saved | changes)
    used = STRATEGIES[config.method].testing_settings
    allowed = [
        key for key in flat_settings(config) if key in _TEST_TIME_KEYS or key.split(".")[0] in used
    ]
    if fixed := [key for key in changes if key not in allowed]:
        raise InputError(
            f"{fixed[0]} is not a test-time setting of this run. You can set: {', '.join(allowed)}."
        )
    return config
