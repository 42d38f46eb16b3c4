"""From a config to a task's module and data."""

from functools import cache
from pathlib import Path

from lightning_uq.data.dataset import ItemDataset
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.schema import Config
from lightning_uq.strategies.base import Strategy
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import Task


@cache
def module_class(task: type[Task], strategy: type[Strategy]) -> type[Task]:
    return type(f"{strategy.__name__}{task.__name__}", (strategy, task), {})


def output_folder(config: Config) -> Path:
    return Path(config.output).expanduser()


def build_data(config: Config, *, testing: bool = False) -> EventDataModule:
    task = TASKS[config.task]
    cache = Path(config.data.cache or output_folder(config) / "cache").expanduser()
    inputs, workers = task.build_inputs(config), config.data.cache_workers
    return EventDataModule(
        config.data,
        lambda files: ItemDataset(files, *inputs, cache, workers),
        sample=task.sample,
        cache=cache,
        testing=testing,
    )
