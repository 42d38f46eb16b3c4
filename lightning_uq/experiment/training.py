"""Train one network until its validation accuracy plateaus, and keep its best weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor

from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.assembly import module_class, quiet_trainer
from lightning_uq.experiment.schema import Config
from lightning_uq.progress import progress
from lightning_uq.strategies.base import Member
from lightning_uq.tasks import TASKS

Epoch = dict[str, float]


@dataclass(frozen=True)
class Training:
    weights: dict[str, Tensor]
    best_epoch: int
    history: list[Epoch]


def train(
    config: Config, member: Member, data: EventDataModule, on_epoch: Callable[[Epoch], None]
) -> Training:
    torch.manual_seed(member.seed)
    module = module_class(TASKS[config.task], member.trained_as)(config)
    recorder = _Recorder(on_epoch)
    plateau = EarlyStopping("val/accuracy", mode="max", patience=config.optim.patience)
    with quiet_trainer(config, recorder, plateau, _StepBar(member)) as trainer:
        trainer.fit(module, datamodule=data.for_training(member.seed, resample=member.resample))
    return Training(recorder.weights, recorder.best_epoch, recorder.history)


class _Recorder(Callback):
    """Keeps each epoch's figures, and the weights with the best accuracy (then the best NLL)."""

    def __init__(self, on_epoch: Callable[[Epoch], None]) -> None:
        self._on_epoch = on_epoch
        self.history: list[Epoch] = []
        self.weights: dict[str, Tensor] = {}
        self.best_epoch = 0

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Lightning validates an epoch cut short by max_steps only if it was asked to stop.
        if 0 < trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch: Epoch = {"epoch": trainer.current_epoch}
        epoch |= {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        if not self.history or _merit(epoch) > _merit(self.history[self.best_epoch]):
            self.best_epoch = len(self.history)
            state = pl_module.get_submodule("networks.0").state_dict()
            self.weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
        self.history.append(epoch)
        self._on_epoch(epoch)


def _merit(epoch: Epoch) -> tuple[float, float]:
    return epoch["val/accuracy"], -epoch["val/nll"]


class _StepBar(Callback):
    def __init__(self, member: Member) -> None:
        self._label = f"training {member.trained_as.method}, seed {member.seed}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = int(trainer.estimated_stepping_batches)
        self._bar = progress(label=self._label, unit="step", total=steps)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        accuracy = float(trainer.callback_metrics["val/accuracy"])
        self._bar.set_postfix_str(f"validation accuracy {accuracy:.3f}", refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
