"""Lightning's own Trainer, as a user would make it, and the modules to give it."""

import lightning as L
import pytest

from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import load_config

# Lightning's advice on workers, logging intervals and Slurm is not about the code under test.
no_advice = pytest.mark.filterwarnings("ignore:::lightning")


def stock_trainer(**arguments):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return L.Trainer(
        **dict.fromkeys(quiet, False) | {"accelerator": "cpu", "max_epochs": 1} | arguments
    )


def model_and_data(strategy, task, overrides):
    class Model(strategy, task): ...

    config = load_config(task.task, overrides)
    return Model(config), EventDataModule(config)
