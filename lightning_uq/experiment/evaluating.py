"""`evaluate`: a finished run, tested again."""

import logging
import os
from collections.abc import Iterable
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.experiment.assembly import build_data, hardware
from lightning_uq.experiment.config import build_config, flat_settings, read_settings
from lightning_uq.experiment.runs import Run, data_record, load_members, load_seen_images
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import parse_overrides
from lightning_uq.experiment.testing import measure

_TEST_TIME_KEYS = (
    "data.path",
    "data.batch_size",
    "data.num_workers",
    "data.cache",
    "graph.scored",
    "graph.end_points",
    "aggregate",
    "mc_dropout.passes",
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
    changes = parse_overrides(overrides)
    config = _test_config(run, changes)
    hardware(config)
    weights, trained_on = load_members(run), data_record(run)
    with TemporaryDirectory() as scratch:
        config.data.cache = config.data.cache or scratch
        data = build_data(config)
        if data.fingerprint != trained_on["fingerprint"]:
            if "data.path" not in changes:
                raise InputError(
                    f"the data of {run.path} has changed since it was trained, so its test split "
                    "is lost. Give data.path to test it on other data."
                )
            data = data.for_testing_only()
        data.check_testable()
        _log.info(f"Data: {data.describe()}")
        for trait, now in data.dataset.traits.items():
            if (then := trained_on["traits"].get(trait, now)) != now:
                _log.warning(f"The run was trained with {then} {trait}, but these are {now}.")
        if seen := data.count_seen(load_seen_images(run)):
            _log.warning(
                f"{seen:,} of these events trained the run or chose its weights, "
                "so the results are too good."
            )
        return measure(config, weights, data) | {"seen_events": seen}


def _test_config(run: Run, changes: dict[str, Any]) -> Config:
    # The machine and the cache folder of the training need not be those of the test.
    here = {"trainer.accelerator": "auto", "trainer.devices": "1", "data.cache": None}
    saved = read_settings(run.path / "config.yaml") | here
    config = build_config(saved | changes)
    allowed = [key for key in _TEST_TIME_KEYS if key in flat_settings(config)]
    if fixed := [key for key in changes if key not in allowed]:
        raise InputError(
            f"{fixed[0]} was fixed by the training. `evaluate` can set: {', '.join(allowed)}."
        )
    return config
