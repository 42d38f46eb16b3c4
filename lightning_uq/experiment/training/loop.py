"""Trains one network until its validation accuracy plateaus, and returns its best weights."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    Checkpoint,
    EarlyStopping,
    ProgressBar,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import AdvancedProfiler, SimpleProfiler

from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.class_paths import instantiate
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.training.checkpoints import Checkpointer, saved_progress
from lightning_uq.experiment.training.recorder import Recorder, Training
from lightning_uq.experiment.training.trainer import UsualSigterm, quiet_trainer
from lightning_uq.results.run_folder import Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress
from lightning_uq.strategies.base import Member
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class

# `quiet_trainer` sets these, from the ranks that are running.
_DEVICE_ARGUMENTS = (
    "accelerator",
    "devices",
    "num_nodes",
    "strategy",
    "precision",
    "deterministic",
)
_PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler}

_log = logging.getLogger(__name__)


def train(
    config: Config,
    member: Member,
    data: EventDataModule,
    resume: Path,
    on_epoch: Callable[[Epoch], None],
    log_folder: Path,
    loggers: Sequence[Logger],
) -> Training:
    """Train a member. It resumes from a checkpoint in `resume`, with an unbroken run's result."""
    checkpoint = resume / "last.ckpt"
    if (done := saved_progress(checkpoint)) and ranks.is_global_zero():
        _log.info(f"    resuming {member} after {done}")
    module = module_class(TASKS[config.task], member.trained_as)(config, [member])
    # Several methods may share this network, and each run fits its own part afterwards.
    module.fits_on_train_end = False
    _check_all_stored(module, [n for n, each in module.named_parameters() if each.requires_grad])
    buffers = {
        n: each.clone() for n, each in module.named_buffers() if not n.startswith("networks")
    }
    recorder = Recorder(member.seed, on_epoch, each_epoch=config.trainer.validates_each_epoch)
    arguments = _arguments(config, log_folder)
    arguments["logger"] = list(loggers) or False
    theirs = arguments["callbacks"]
    ours: list[Callback] = [Checkpointer(checkpoint, config.checkpoint.every_seconds), recorder]
    # Weight averaging begins late in a training, and would be cut off.
    if not any(isinstance(each, EarlyStopping | StochasticWeightAveraging) for each in theirs):
        ours.append(EarlyStopping("val/accuracy", mode="max", patience=config.optim.patience))
    if not arguments["enable_progress_bar"]:
        ours.append(_StepBar(member))
    arguments["callbacks"] = [*ours, *theirs]
    arguments["enable_checkpointing"] = any(isinstance(each, Checkpoint) for each in theirs)
    if ranks.current().world_size > 1:
        arguments["callbacks"].append(UsualSigterm())
    # The Trainer attaches itself to the DataModule, which other trials go on to use.
    data, use_ddp = data.testing_on(data.split.test), config.trainer.strategy != "auto"
    with quiet_trainer(config, use_ddp=use_ddp, **arguments) as trainer, recorder.step:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint if done else None)
        recorder.finish(trainer, module, data)
    now = dict(module.named_buffers())
    _check_all_stored(module, [n for n in buffers if not buffers[n].equal(now[n].cpu())])
    return recorder.training


def _check_all_stored(module: LightningModule, learned: Sequence[str]) -> None:
    if lost := [name for name in learned if not name.startswith("networks.")]:
        raise InputError(
            f"{type(module).__name__} learns '{lost[0]}' outside its network, and a run stores "
            "only the network. Make it part of what `build_network` or `adapt` returns."
        )


def _arguments(config: Config, log_folder: Path) -> dict[str, Any]:
    settings = config.trainer
    arguments = {k: v for k, v in asdict(settings).items() if k not in _DEVICE_ARGUMENTS}
    callbacks = [instantiate("trainer.callbacks", c, log_folder) for c in settings.callbacks or ()]
    if not settings.check_val_every_n_epoch:
        # With None, Lightning counts the batches of `val_check_interval` across epochs.
        is_count = isinstance(settings.val_check_interval, int)
        arguments["check_val_every_n_epoch"] = None if is_count else 1
    if settings.profiler:
        arguments["profiler"] = _PROFILERS[settings.profiler](log_folder, "profile")
    has_bar = settings.enable_progress_bar or any(isinstance(c, ProgressBar) for c in callbacks)
    return arguments | {
        "callbacks": callbacks,
        "default_root_dir": log_folder,
        "enable_progress_bar": has_bar,
    }


class _StepBar(Callback):
    def __init__(self, member: Member) -> None:
        self._label = f"training {member}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = int(trainer.estimated_stepping_batches)
        self._bar = progress(label=self._label, unit="step", total=steps, done=trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            accuracy = float(trainer.callback_metrics["val/accuracy"])
            self._bar.set_postfix_str(f"validation accuracy {accuracy:.3f}", refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
