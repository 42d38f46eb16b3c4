"""From a config to the Lightning objects: module, data and trainer."""

import json
import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_uq.data.module import EventDataModule
from lightning_uq.errors import InputError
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
    make_dataset = partial(task.build_dataset, config, cache=cache)
    return EventDataModule(
        config.data, make_dataset, sample=task.sample, cache=cache, testing=testing
    )


def hardware(config: Config) -> dict[str, Any]:
    """The Trainer's `accelerator` and `devices`, checked against this machine."""
    wanted, devices = config.trainer.accelerator, json.loads(config.trainer.devices)
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if wanted in ("gpu", "cuda") and not gpus:
        raise InputError(f"trainer.accelerator is {wanted}, but torch finds no CUDA GPU here")
    if isinstance(devices, list) and devices[0] >= gpus:
        raise InputError(f"trainer.devices is {devices}, but there are {gpus} GPUs to choose from")
    # Lightning's own `auto` would choose Apple's GPUs, which lack the float64 that metrics need.
    accelerator = "cuda" if gpus else "cpu"
    TASKS[config.task].check_runnable(config, torch.device(accelerator))
    return {"accelerator": accelerator, "devices": devices}


@contextmanager
def quiet_trainer(config: Config, *callbacks: Callback) -> Iterator[Trainer]:
    """A Trainer without Lightning's banners and tips, which would bury the results."""
    settings = asdict(config.trainer) | hardware(config)
    settings["deterministic"] = "warn" if config.trainer.deterministic else False
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield Trainer(
                **settings,
                callbacks=list(callbacks),
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                # One process is all there is, also inside a Slurm job of several tasks.
                plugins=[LightningEnvironment()],
            )
    except SIGTERMException:
        # Lightning's own exit has status 0, which a batch system takes for success.
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
