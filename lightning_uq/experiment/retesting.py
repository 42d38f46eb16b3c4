"""The settings with which a finished run is used again, here and perhaps on other data."""

from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.experiment.config import build_config, flat_settings, read_settings
from lightning_uq.experiment.devices import check_machine
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.schema import Config
from lightning_uq.strategies import STRATEGIES

# The machine of the training need not be that of the test, so these start from their defaults.
_OF_THIS_MACHINE = (
    "data.cache",
    "data.cache_workers",
    "data.num_workers",
    "model.engine",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
)
_TEST_TIME = (
    "data.path",
    "data.batch_size",
    "data.test_batch_size",
    "data.products.",
    "graph.scored",
    "graph.end_points",
    "image.always_cut_out",
    "image.min_voxels",
    "launch.threads",
    "trainer.precision",
    *_OF_THIS_MACHINE,
)


def retest_config(run: Run, changes: dict[str, Any]) -> Config:
    stale = _OF_THIS_MACHINE + ("data.products.",) * ("data.path" in changes)
    stale += ("data.test_batch_size",) * ("data.batch_size" in changes)
    saved = read_settings(run.path / "config.yaml")
    config = build_config({k: v for k, v in saved.items() if not k.startswith(stale)} | changes)
    free = _TEST_TIME + STRATEGIES[config.method].testing_settings
    allowed = [key for key in flat_settings(config) if key.startswith(free)]
    if fixed := [key for key in changes if key not in allowed]:
        raise InputError(
            f"{fixed[0]} is not a test-time setting of this run. You can set: {', '.join(allowed)}."
        )
    check_machine(config)
    return config
