"""Train one network until its validation accuracy plateaus, and keep its best weights."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor

from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.builders import module_class
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.training.checkpoints import EveryEpoch, epochs_done
from lightning_uq.experiment.training.costs import Cost, Meter
from lightning_uq.experiment.training.trainer import quiet_trainer, reseed
from lightning_uq.results.run_folder import Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress
from lightning_uq.strategies.base import Member
from lightning_uq.tasks import TASKS

_log = logging.getLogger(__name__)


@dataclass
class Training:
    weights: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0
    cost: Cost = field(default_factory=Cost)


def train(
    config: Config,
    member: Member,
    data: EventDataModule,
    resume: Path,
    on_epoch: Callable[[Epoch], None],
) -> Training:
    """It goes on from the checkpoint in the folder `resume`, with the result of an unbroken run."""
    checkpoint = resume / "last.ckpt"
    if (done := epochs_done(checkpoint)) and ranks.is_global_zero():
        _log.info(f"    resuming {member} after {done} epochs")
    torch.manual_seed(member.seed)
    module = module_class(TASKS[config.task], member.trained_as)(config)
    data = data.for_training(member.seed, resample=member.resample, first_epoch=done)
    recorder = _Recorder(member.seed, on_epoch)
    plateau = EarlyStopping("val/accuracy", mode="max", patience=config.optim.patience)
    callbacks = recorder, plateau, _StepBar(member), EveryEpoch(checkpoint)
    with quiet_trainer(config, *callbacks) as trainer, recorder.step:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint if done else None)
    return recorder.training


class _Recorder(Callback):
    """Keeps each epoch's figures, and the weights with the best accuracy (then the best NLL)."""

    def __init__(self, seed: int, on_epoch: Callable[[Epoch], None]) -> None:
        self._seed, self._on_epoch, self.training = seed, on_epoch, Training()
        self.step = ExitStack()

    def state_dict(self) -> dict[str, Any]:
        return vars(self.training) | {"cost": asdict(self.training.cost)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.training = replace(Training(**state_dict), cost=Cost(**state_dict["cost"]))
        for epoch in self.training.history:
            self._on_epoch(epoch)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # So a checkpoint needs no generator's state, and each rank drops other units.
        reseed(self._seed, trainer.current_epoch, ranks.current().rank, 1)
        self._began = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.step.enter_context(Meter(pl_module, self.training.cost).step())

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.step.close()
        # Lightning validates an epoch cut short by max_steps only if it was asked to stop.
        if 0 < trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch: Epoch = {"epoch": trainer.current_epoch}
        epoch |= {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        training = self.training
        if not training.history or _merit(epoch) > _merit(training.history[training.best_epoch]):
            training.best_epoch = len(training.history)
            state = pl_module.get_submodule("networks.0").state_dict()
            training.weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
        training.history.append(epoch)
        training.seconds += time.perf_counter() - self._began
        self._on_epoch(epoch)


def _merit(epoch: Epoch) -> tuple[float, float]:
    return epoch["val/accuracy"], -epoch["val/nll"]


class _StepBar(Callback):
    def __init__(self, member: Member) -> None:
        self._label = f"training {member}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = int(trainer.estimated_stepping_batches)
        self._bar = progress(label=self._label, unit="step", total=steps, done=trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        accuracy = float(trainer.callback_metrics["val/accuracy"])
        self._bar.set_postfix_str(f"validation accuracy {accuracy:.3f}", refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
