"""The training and validation hooks, and the optimiser."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import BaseFinetuning
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from lightning_uq.data.loading.resumable import ResumableBatches
from lightning_uq.data.loading.samplers import Batches
from lightning_uq.data.loading.user_loaders import PreparedBatches, bootstrap_weights
from lightning_uq.errors import DivergedError, InputError
from lightning_uq.metrics import Accuracy, NegativeLogLikelihood
from lightning_uq.networks.modes import evaluation_mode
from lightning_uq.networks.muon import Muon
from lightning_uq.prediction import Prediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.precision import at_least_float32
from lightning_uq.runtime.seeding import derive_seed, seeded
from lightning_uq.sparse.layers import kernels_of
from lightning_uq.strategies.base import Member
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.module.networks import MemberSpec, NetworksModule

_BATCH_FIELDS = ("label", "event", "item", "energy")

_log = logging.getLogger(__name__)


class TrainingModule(NetworksModule):
    """Trains all its networks at once, each on its own loss.

    Attributes:
        fits_on_train_end: Whether `Trainer.fit` ends with the strategy's `after_training`.
    """

    fits_on_train_end = True

    def __init__(
        self,
        config: TaskConfig | Mapping[str, Any],
        members: int | Sequence[Member] | None = None,
    ) -> None:
        super().__init__(config, members)
        self.val_accuracy = Accuracy(len(self.classes))
        self.val_nll = NegativeLogLikelihood(len(self.classes))
        self._training_items: int | None = None
        self._steps: float | None = None

    @property
    def lr(self) -> float:
        """`optim.lr`, under the name that Lightning's Tuner looks for."""
        return self.config.optim.lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self.config.optim.lr = rate

    def as_batch(self, data: Any) -> Any:
        """Turn what a DataLoader yields into this task's batch, or None if it has no item."""
        if data is not None and not all(hasattr(data, name) for name in _BATCH_FIELDS):
            raise InputError(
                f"the task {self.task} cannot make a batch of a {type(data).__name__}. Use an "
                "EventDataModule, a DataLoader of Events with `collate_fn=model.collate`, or for "
                "an ArrayTask a DataLoader of (inputs, label)."
            )
        return data

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer.training and isinstance(batch, dict):
            return {name: self.as_batch(each) for name, each in batch.items()}
        return self.as_batch(batch)

    @property
    def training_items(self) -> int:
        """How many labelled items the training set has, over all ranks."""
        if self._training_items is None:
            self._training_items = self._count_items(self.trainer.train_dataloader)
        return self._training_items

    def on_train_start(self) -> None:
        self.trained_on = getattr(self.trainer.datamodule, "identity", None)  # type: ignore[attr-defined]
        self.calibration, self.novelty, self._training_items = None, None, None
        self._steps = self._planned_steps()
        self.set_fitted({})
        # Lightning leaves the mode as it finds it, and `load_run` returns a model in eval mode.
        if not self.training:
            self.train()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Return the sum over the networks of their mean loss on the labelled items of all ranks.

        A dict has a batch for each network. Otherwise they share the batch, and a network that
        needs a resample weights its events.
        """
        is_shared = not isinstance(batch, dict)
        batches = [batch] * len(self.networks) if is_shared else list(batch.values())
        if len(batches) != len(self.networks):
            raise InputError(
                f"a dict of DataLoaders needs one for each of the {len(self.networks)} networks"
            )
        loss, mean = self._idle_parameters_term(), 0.0
        for network, member, own in zip(self.networks, self.member_specs, batches, strict=True):
            losses = self._item_losses(network, own, member if is_shared else None)
            summed = at_least_float32(losses).sum()
            total, items = ranks.all_reduce_sum(summed.item(), len(losses))
            items = max(items, 1)
            # DDP divides the summed gradients by the number of ranks.
            loss = loss + summed * (ranks.current().world_size / items)
            mean += total / items
        penalty = self.strategy.penalty()
        if isinstance(penalty, Tensor) or penalty:
            penalty = penalty / self.training_items
        mean = (mean + torch.as_tensor(penalty).item()) / len(self.networks)
        self.check_finite(torch.tensor(mean))
        # Lightning would wait for the device to copy a plain number there, and to read it back.
        logged = torch.tensor(mean, dtype=torch.float32)
        self.log("train/loss_step", logged, prog_bar=True)
        logged, size = logged.to(self.device, non_blocking=True), int(items)
        self.log(
            "train/loss", logged, on_step=False, on_epoch=True, batch_size=size, sync_dist=True
        )
        return loss + penalty

    def on_train_end(self) -> None:
        if self.fits_on_train_end and self.strategy.fits_after_training():
            data = self.trainer.datamodule  # type: ignore[attr-defined]
            loader = data.train_dataloader() if data else self.trainer.train_dataloader
            self.fit_after_training(loader, self.trainer.num_training_batches)

    def fit_after_training(
        self, loader: Any, limit_batches: float = math.inf, *, checkpoint: Path | None = None
    ) -> None:
        """Run the strategy's `after_training` on a training DataLoader. Call it on every rank.

        With an `EventDataModule`'s loader, it saves its state in `checkpoint` and resumes from it.
        """
        self._training_items, fitted = self._count_items(loader), {}
        # Lightning tests in inference mode, where nothing can be trained.
        with torch.inference_mode(False), torch.enable_grad():
            if ranks.is_global_zero():
                batches: Any = PreparedBatches(_first(loader), self._on_device, limit_batches)
                if checkpoint:
                    every = self.config.checkpoint.every_seconds
                    sampler = _first(loader).sampler
                    batches = ResumableBatches(batches, sampler, checkpoint, every, self.device)
                seed = derive_seed(self.config.seed, 0, 0, 2)
                with ranks.alone(), seeded(seed, self.device), self._restoring_networks():
                    found = self.strategy.after_training(batches) or {}
                    fitted = {
                        n: torch.as_tensor(v).detach().cpu().clone() for n, v in found.items()
                    }
            fitted = ranks.broadcast(fitted)
            if not fitted:
                raise InputError(f"after_training of {self.config.method} must return a tensor")
            self.set_fitted(fitted)

    def on_validation_start(self) -> None:
        ranks.broadcast_buffers(self.networks)

    def validation_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        if batch is None:
            return
        prediction = self.strategy.validate(batch)
        self.check_prediction(prediction, batch)
        for name, metric in (("val/accuracy", self.val_accuracy), ("val/nll", self.val_nll)):
            if dataloader_idx is None:
                metric.update(prediction.probs, batch.label)
                self.log(name, metric, batch_size=len(batch.label), prog_bar=True)
                continue
            # One metric object cannot serve several loaders, so Lightning averages the batches.
            own = type(metric)(len(self.classes), sync_on_compute=False).to(self.device)
            own.update(prediction.probs, batch.label)
            items = int((batch.label >= 0).sum())
            self.log(name, own.compute().nan_to_num(), batch_size=items, sync_dist=True)

    def configure_optimizers(self) -> Any:
        """AdamW or Muon, with a linear warm-up and then a cosine decay over the planned steps."""
        optimizer, steps = self._optimizer(), self._planned_steps()
        if not steps:
            _log.warning(
                "The number of training steps is unknown, so nothing is warmed up or annealed. "
                "Give the Trainer max_epochs or max_steps."
            )
            return optimizer
        warmup = self.config.optim.warmup_fraction * steps

        def scale(step: int) -> float:
            cosine = 1 + math.cos(math.pi * min(step, steps) / steps)
            return min(1, (step + 1) / (warmup + 1)) * cosine / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, scale)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if len(self.networks) == 1 or not gradient_clip_val or gradient_clip_algorithm == "value":
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
            return
        # One norm over all the members would make each depend on the others.
        for network in self.networks:
            nn.utils.clip_grad_norm_(network.parameters(), gradient_clip_val)

    def check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise DivergedError(
                f"the network's output became NaN or infinite at step {self.global_step}. "
                "Lower optim.lr, or use trainer.precision=32-true."
            )

    def check_prediction(self, prediction: Prediction, batch: Any) -> None:
        wanted = [len(batch.label), len(self.classes)]
        if not isinstance(prediction, Prediction) or list(prediction.probs.shape) != wanted:
            raise InputError(
                f"`predict` of {self.config.method} must return a Prediction whose probs are "
                f"[items, classes], here {wanted}"
            )
        for name, values in prediction.extras.items():
            if not isinstance(values, Tensor) or list(values.shape[:1]) != wanted[:1]:
                raise InputError(
                    f"extras['{name}'] of {self.config.method} must be a tensor with a row for "
                    "each item"
                )
        self.check_finite(prediction.probs)

    def _item_losses(self, network: nn.Module, batch: Any, member: MemberSpec | None) -> Tensor:
        if batch is None:
            return next(each for each in network.parameters() if each.requires_grad).flatten()[:0]
        # A mask would wait for the device at each use, and this waits once, while it is idle.
        scored = (batch.label >= 0).nonzero()[:, 0]
        logits = at_least_float32(self.logits(network, batch))
        progress = min(self.global_step / self._steps, 1.0) if self._steps else 1.0
        if list(logits.shape) != (wanted := [len(batch.label), len(self.classes)]):
            raise InputError(f"the network must give logits {wanted}, not {list(logits.shape)}")
        labels = batch.label[scored]
        losses = self.strategy.item_losses(logits.index_select(0, scored), labels, progress)
        if losses.shape != labels.shape:
            raise InputError(
                f"`item_losses` of {self.config.method} must return one loss for each item, as "
                'with reduction="none"'
            )
        if member and member.resample:
            return losses * bootstrap_weights(batch.event[scored], member.seed)
        return losses

    def _idle_parameters_term(self) -> Any:
        """Zero, with a gradient for every parameter. DDP fails on one that a setting left idle."""
        wrapper = self.trainer.strategy.model
        if getattr(wrapper, "find_unused_parameters", True):
            return 0.0
        return sum(each.flatten()[:0].sum() for each in self.parameters() if each.requires_grad)

    def _planned_steps(self) -> float | None:
        steps = self.trainer.estimated_stepping_batches
        return steps if 0 < steps < math.inf else None

    def _optimizer(self) -> torch.optim.Optimizer:
        settings = self.config.optim
        # A distribution over weights has its prior instead.
        decay = settings.weight_decay if self.strategy.has_fixed_weights else 0.0
        weights = list(self.parameters())
        if any(isinstance(each, BaseFinetuning) for each in self.trainer.callbacks):  # type: ignore[attr-defined]
            # That callback adds the frozen ones itself, when it unfreezes them.
            weights = [each for each in weights if each.requires_grad]
        if settings.algorithm == "muon":
            kernels = [k for k in kernels_of(self) if any(k is each for each in weights)]
            others = [each for each in weights if all(each is not k for k in kernels)]
            return Muon(kernels, others, lr=settings.lr, weight_decay=decay, foreach=True)
        # Lightning cannot clip a fused optimiser's gradients in mixed precision.
        fused = not self.trainer.gradient_clip_val
        return torch.optim.AdamW(weights, lr=settings.lr, weight_decay=decay, fused=fused)

    def _count_items(self, loader: Any) -> int:
        dataset = getattr(_first(loader), "dataset", None)
        if isinstance(dataset, Batches) and dataset.items:
            return dataset.items
        batches = PreparedBatches(_first(loader), self.as_batch, math.inf)
        return int(ranks.all_reduce_sum(sum(int((b.label >= 0).sum()) for b in batches))[0])

    def _on_device(self, data: Any) -> Any:
        return move_data_to_device(self.as_batch(data), self.device)

    @contextmanager
    def _restoring_networks(self) -> Iterator[None]:
        state = deepcopy(self.networks.state_dict())
        self.zero_grad()
        try:
            with evaluation_mode(self):
                yield
        finally:
            self.networks.load_state_dict(state)
            self.zero_grad()


def _first(loader: Any) -> Any:
    return next(iter(loader.values())) if isinstance(loader, dict) else loader
