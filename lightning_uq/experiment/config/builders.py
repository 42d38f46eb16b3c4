"""From a config to a task's module and data."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.runtime.files import read_json
from lightning_uq.strategies.base import Strategy
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import Task

_CALIBRATION_FRACTION = 0.02


@cache
def module_class(task: type[Task], strategy: type[Strategy]) -> type[Task]:
    return type(f"{strategy.__name__}{task.__name__}", (strategy, task), {})


def output_folder(config: Config) -> Path:
    return Path(config.output).expanduser()


def cache_folder(config: Config) -> Path:
    return Path(config.data.cache or output_folder(config) / "cache").expanduser()


def build_source(config: Config) -> DataSource:
    return TASKS[config.task].source(config, cache_folder(config))


def build_data(config: Config, **options: bool) -> EventDataModule:
    return EventDataModule(
        replace(config.data, calibration_fraction=calibration_fraction(config)),
        build_source(config),
        **options,
    )


def calibration_fraction(config: Config) -> float:
    """Unset, it is 0 in a folder of run format 1, whose networks trained on those events too.

    So such a folder's sweep still trains nothing, and a method added to it can be compared.
    """
    if config.data.calibration_fraction is not None:
        return config.data.calibration_fraction
    records = (output_folder(config) / "networks").glob("[!.]*/network.json")
    is_older = any("format_version" not in read_json(path) for path in records)
    return 0.0 if is_older else _CALIBRATION_FRACTION
