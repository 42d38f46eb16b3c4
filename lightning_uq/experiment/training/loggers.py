"""The Lightning loggers of `trainer.logger`, for one run or one member of an ensemble."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from lightning_uq.experiment.config.class_paths import instantiate
from lightning_uq.experiment.config.schema import Config
from lightning_uq.tasks.config import output_folder


def log_folder(config: Config, name: str) -> Path:
    root = config.trainer.default_root_dir
    return (Path(root).expanduser() if root else output_folder(config) / "logs") / name


def build_loggers(config: Config, name: str) -> list[Logger]:
    folder = log_folder(config, name)
    return [instantiate("trainer.logger", each, folder) for each in config.trainer.logger or ()]


def log_rows(loggers: Sequence[Logger], rows: Sequence[Mapping[str, Any]]) -> None:
    """Log results outside a Trainer, each at its `step` or else at its place among the rows."""
    for logger in loggers:
        for number, row in enumerate(rows):
            values = {name: float(each) for name, each in row.items() if each is not None}
            logger.log_metrics(values, step=int(values.pop("step", number)))
        logger.save()
        logger.finalize("success")
