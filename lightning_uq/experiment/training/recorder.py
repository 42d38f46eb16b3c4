"""The callback that keeps a training's history, its cost and its best weights."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from lightning import Callback, LightningDataModule, LightningModule, Trainer
from torch import Tensor

from lightning_uq.experiment.training.costs import Cost, Meter
from lightning_uq.results.run_folder import Epoch
from lightning_uq.runtime import ranks
from lightning_uq.runtime.seeding import derive_seed


@dataclass
class Training:
    """The result of a training. `best_epoch` is the index in `history` of the kept `weights`."""

    weights: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    history: list[Epoch] = field(default_factory=list)
    seconds: float = 0
    cost: Cost = field(default_factory=Cost)


class Recorder(Callback):
    """Records each validation, and keeps the weights with the best accuracy (then the best NLL).

    Args:
        seed: The network's seed.
        on_epoch: Called with each new entry of the history.
        each_epoch: Whether validation runs once in each epoch. If not, entries also have `step`.
    """

    def __init__(self, seed: int, on_epoch: Callable[[Epoch], None], *, each_epoch: bool) -> None:
        self._seed, self._on_epoch, self._each_epoch = seed, on_epoch, each_epoch
        self.training, self.step = Training(), ExitStack()
        self._losses: list[float] = []
        self._last_weights: dict[str, Tensor] = {}
        self._last_step, self._epoch = -1, 0
        self._began: float | None = None

    @property
    def state_key(self) -> str:
        # The checkpoints of interrupted trainings have their state under this name.
        return "_Recorder"

    def state_dict(self) -> dict[str, Any]:
        return vars(self.training) | {
            "cost": asdict(self.training.cost),
            "seconds": self._seconds(),
            "since_validation": (self._losses, self._last_weights, self._last_step),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state_dict = dict(state_dict)
        since = state_dict.pop("since_validation", ([], {}, -1))
        self._losses, self._last_weights, self._last_step = since
        self.training = replace(Training(**state_dict), cost=Cost(**state_dict["cost"]))
        for epoch in self.training.history:
            self._on_epoch(epoch)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Each rank drops other units.
        torch.manual_seed(derive_seed(self._seed, trainer.current_epoch, ranks.current().rank, 1))
        self._began, self._epoch = time.perf_counter(), trainer.current_epoch

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.step.enter_context(Meter(pl_module, self.training.cost).step())

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.step.close()
        if not self._each_epoch and "train/loss_step" in trainer.callback_metrics:
            self._losses.append(float(trainer.callback_metrics["train/loss_step"]))
        # Lightning validates an epoch cut short by max_steps only if it was asked to stop.
        if 0 < trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._each_epoch and trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._record(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only now has Lightning averaged the epoch's loss.
        if self._each_epoch and "val/accuracy" in trainer.callback_metrics:
            self._record(trainer, pl_module)
        self.training.seconds, self._began = self._seconds(), None

    def finish(self, trainer: Trainer, module: LightningModule, data: LightningDataModule) -> None:
        """Validate the final weights, if they differ from the last that were validated.

        Those that a callback has put in place, as weight averaging does, are always kept.
        """
        final, last = _weights_of(module), self._last_weights
        is_same = last.keys() == final.keys() and all(
            value.equal(last[name]) for name, value in final.items()
        )
        if ranks.broadcast(is_same):
            return
        by_callback = self._last_step == trainer.global_step
        earlier = self.training.history[-1] if self.training.history else {}
        trainer.validate(module, datamodule=data, verbose=False)
        self._record(trainer, module, earlier, keep=by_callback)

    def _seconds(self) -> float:
        this_epoch = 0 if self._began is None else time.perf_counter() - self._began
        return self.training.seconds + this_epoch

    def _record(
        self,
        trainer: Trainer,
        module: LightningModule,
        earlier: Epoch | None = None,
        *,
        keep: bool = False,
    ) -> None:
        logged = sorted(trainer.callback_metrics.items())
        values = {name: float(value) for name, value in logged if value.isfinite()}
        values.pop("train/loss_step", None)
        entry: Epoch = {**(earlier or {}), "epoch": self._epoch, **values}
        if not self._each_epoch:
            entry["step"] = trainer.global_step
        if self._losses:
            entry["train/loss"], self._losses = sum(self._losses) / len(self._losses), []
        training, history = self.training, self.training.history
        self._last_weights, self._last_step = _weights_of(module), trainer.global_step
        if keep or not history or _merit(entry) > _merit(history[training.best_epoch]):
            training.best_epoch, training.weights = len(history), self._last_weights
        history.append(entry)
        self._on_epoch(entry)


def _weights_of(module: LightningModule) -> dict[str, Tensor]:
    state = module.get_submodule("networks.0").state_dict()
    return {name: value.to("cpu", copy=True) for name, value in state.items()}


def _merit(epoch: Epoch) -> tuple[float, float]:
    return epoch["val/accuracy"], -epoch["val/nll"]
