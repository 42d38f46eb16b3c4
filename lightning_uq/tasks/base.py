"""The training and testing steps that all tasks share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningModule
from torch import Tensor, nn

from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.errors import DivergedError
from lightning_uq.metrics import Accuracy, NegativeLogLikelihood
from lightning_uq.networks.muon import Muon
from lightning_uq.prediction import Prediction
from lightning_uq.runtime import ranks
from lightning_uq.sparse.layers import kernels_of
from lightning_uq.tasks.config import OptimConfig, TaskConfig

DEPOSITED_ENERGY = "Deposited energy (MeV)"


class Task(LightningModule, ABC):
    """From a batch, through a network, to labelled items.

    A batch has the tensors `label` (−1 where unscored), `event`, `item` and `energy`, one row for
    each item.

    Attributes:
        task: The value of the `task` setting.
        classes: The names of the classes.
        sections: The config sections that are its own, with their dataclasses.
        reports_each_class: Whether its results include each class's recall and IoU.
        variable: What a batch's `energy` holds, as the label of an axis.
        defaults: Settings whose default is another for this task, by their dotted keys.
        architectures: By name, the settings of each network that the DUQ study compares.
    """

    task: ClassVar[str]
    classes: ClassVar[tuple[str, ...]]
    sections: ClassVar[Mapping[str, type]] = {}
    reports_each_class: ClassVar[bool] = False
    variable: ClassVar[str] = DEPOSITED_ENERGY
    defaults: ClassVar[Mapping[str, Any]] = {}
    architectures: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    # The strategy provides these.
    item_losses: Callable[[Tensor, Tensor, float], Tensor]
    predict: Callable[[Any], Prediction]
    validate: Callable[[Any], Prediction]
    adapt: Callable[[nn.Module], nn.Module]
    penalty: Callable[[], Tensor | float]
    has_fixed_weights: ClassVar[bool]

    def __init__(self, config: TaskConfig, members: int = 1) -> None:
        super().__init__()
        self.config = config
        self.networks = nn.ModuleList(self.adapt(self.build_network()) for _ in range(members))
        self.val_accuracy = Accuracy(len(self.classes))
        self.val_nll = NegativeLogLikelihood(len(self.classes))

    @classmethod
    def check_runnable(cls, config: TaskConfig, device: torch.device) -> None:
        """Raise an InputError if these settings cannot run on `device` of this machine."""

    @classmethod
    @abstractmethod
    def source(cls, config: TaskConfig, cache: Path) -> DataSource: ...

    @classmethod
    def left_out(cls, config: TaskConfig) -> list[int]:
        return [cls.classes.index(name) for name in config.data.leave_out or ()]

    @abstractmethod
    def build_network(self) -> nn.Module: ...

    @abstractmethod
    def logits(self, network: nn.Module, batch: Any) -> Tensor:
        """`[items, classes]`."""

    def pass_logits(self, network: nn.Module, batch: Any, count: int) -> Iterator[Tensor]:
        """`count` passes of a network that drops units, as blocks `[passes, items, classes]`."""
        return (self.logits(network, batch)[None] for _ in range(count))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """The mean loss over the scored items of all ranks, however few this one has."""
        scored = batch.label >= 0
        logits = self.logits(self.networks[0], batch)[scored]
        progress = self.global_step / self.trainer.estimated_stepping_batches
        loss = self.item_losses(logits, batch.label[scored], progress).sum()
        total, items = ranks.all_reduce_sum(loss.item(), len(logits))
        penalty = self.penalty() / self.trainer.datamodule.training_items  # type: ignore[attr-defined]
        mean = total / items + torch.as_tensor(penalty).item()
        self._check_finite(torch.tensor(mean))
        self.log("train/loss", mean, on_step=False, on_epoch=True, batch_size=int(items))
        # DDP divides the summed gradients by the number of ranks.
        return loss * (ranks.current().world_size / items) + penalty

    def on_validation_start(self) -> None:
        ranks.broadcast_buffers(self.networks)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        probs = self.validate(batch).probs
        self._check_finite(probs)
        for name, metric in (("val/accuracy", self.val_accuracy), ("val/nll", self.val_nll)):
            metric.update(probs, batch.label)
            self.log(name, metric, batch_size=len(probs))

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Prediction:
        prediction = self.predict(batch)
        self._check_finite(prediction.probs)
        return prediction

    def configure_optimizers(self) -> Any:
        """With a linear warm-up and then a cosine decay over the planned steps."""
        settings, steps = self.config.optim, self.trainer.estimated_stepping_batches
        warmup = settings.warmup_fraction * steps

        def scale(step: int) -> float:
            return min(1, (step + 1) / (warmup + 1)) * (1 + math.cos(math.pi * step / steps)) / 2

        optimizer = self._optimizer(settings)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, scale)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _optimizer(self, settings: OptimConfig) -> torch.optim.Optimizer:
        # A distribution over weights has its prior instead.
        decay = settings.weight_decay * self.has_fixed_weights
        if settings.algorithm == "muon":
            kernels = kernels_of(self)
            others = [each for each in self.parameters() if all(each is not k for k in kernels)]
            return Muon(kernels, others, lr=settings.lr, weight_decay=decay, foreach=True)
        # Lightning cannot clip a fused optimiser's gradients in mixed precision.
        fused = not self.trainer.gradient_clip_val
        return torch.optim.AdamW(self.parameters(), lr=settings.lr, weight_decay=decay, fused=fused)

    def _check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise DivergedError(
                f"the network's output became NaN or infinite at step {self.global_step}. "
                "Lower optim.lr, or use trainer.precision=32-true."
            )
