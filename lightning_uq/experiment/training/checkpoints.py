"""Saves a training's state, so that it goes on to the same weights when it is started again.

Lightning's checkpoint has the weights, the optimiser and the callbacks. Inside an epoch, the random
generators and the running means of logged values are needed too. The DataModule skips the batches
that are done.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_uq.errors import InputError
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors
from lightning_uq.runtime.resuming import SaveTimer
from lightning_uq.runtime.seeding import random_state, set_random_state

_STAGES = ("ready", "started", "processed", "completed")
# Saving after every short epoch would take a tenth of the time.
_LEAST_SECONDS_BETWEEN_EPOCHS = 10.0

_log = logging.getLogger(__name__)


def saved_progress(path: Path) -> str | None:
    """Say how far the checkpoint at `path` has come, or return None if there is no sound one."""
    if not ranks.is_global_zero() or not path.exists():
        return ranks.broadcast(None)
    try:
        saved = load_tensors(path)
    except InputError as error:
        _log.warning(f"{error}, so that training starts again.")
        return ranks.broadcast(None)
    epochs = saved["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
    batches = saved["callbacks"].get(Checkpointer.__qualname__, {}).get("batches")
    return ranks.broadcast(f"{epochs} epochs" + (f" and {batches:,} batches" if batches else ""))


class SafeCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Any:
        return ranks.broadcast(load_tensors(Path(path)) if ranks.is_global_zero() else None)


class Checkpointer(Callback):
    """Saves before a batch once `every_seconds` have passed, and between epochs.

    It must be the first callback, so that no other has yet acted on that epoch or batch.
    """

    def __init__(self, path: Path, every_seconds: float) -> None:
        self._path, self._timer = path, SaveTimer(every_seconds)
        self._epoch_timer = SaveTimer(min(every_seconds, _LEAST_SECONDS_BETWEEN_EPOCHS))
        self._saving: dict[str, Any] = {}
        self._loaded: dict[str, Any] = {}
        self._logged_sums: dict[str, Any] = {}
        self._has_stepped = self._has_saved = False

    def state_dict(self) -> dict[str, Any]:
        return self._saving

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loaded:
            trainer.callback_metrics.update(self._loaded["metrics"])

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._has_stepped and (not self._has_saved or self._epoch_timer.is_due()):
            self._save(trainer, pl_module, batches=0)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._loaded:
            self._restore(trainer, pl_module)
        # Gradients that are still being accumulated are in no checkpoint.
        is_between_steps = batch_idx > 0 and batch_idx % trainer.accumulate_grad_batches == 0
        if self._has_stepped and is_between_steps and self._timer.is_due():
            self._save(trainer, pl_module, batch_idx)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._has_stepped = True
        # Lightning makes a logged value's sums when it is first logged.
        results = trainer.fit_loop.epoch_loop._results
        for key in self._logged_sums.keys() & results.keys():
            _add_sums(results[key], *self._logged_sums.pop(key))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._logged_sums = {}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Count neither the epoch nor the batch as begun.

        So `on_train_epoch_start` runs again in the new process, where callbacks such as weight
        averaging set themselves up.
        """
        if not self._saving:
            return
        loop, epoch = checkpoint["loops"]["fit_loop"], trainer.current_epoch
        epochs = dict.fromkeys(_STAGES, epoch) | {"ready": epoch + 1}
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        total = loop["epoch_loop.batch_progress"]["total"]["completed"]
        loop["epoch_loop.batch_progress"] = {
            "total": dict.fromkeys(_STAGES, total),
            "current": dict.fromkeys(_STAGES, self._saving["batches"]),
            "is_last_batch": False,
        }

    def _save(self, trainer: Trainer, module: LightningModule, batches: int) -> None:
        loop = trainer.fit_loop.epoch_loop
        sums = {
            key: (each.value.cpu(), int(getattr(each, "cumulated_batch_size", 0)))
            for key, each in loop._results.valid_items()
            if each.is_tensor and each.meta.on_epoch
        }
        own = {"random": random_state(module.device), "sums": self._logged_sums | sums}
        self._saving = {
            "batches": batches,
            "ranks": ranks.gather(own) if batches else [],
            "metrics": dict(trainer.callback_metrics),
            "should_stop": trainer.should_stop,
            "logger_step": loop._batches_that_stepped,
        }
        trainer.save_checkpoint(self._path, weights_only=False)
        self._saving, self._has_saved = {}, True
        self._timer.restart()
        self._epoch_timer.restart()

    def _restore(self, trainer: Trainer, module: LightningModule) -> None:
        saved, self._loaded = self._loaded, {}
        trainer.should_stop = trainer.should_stop or saved["should_stop"]
        trainer.fit_loop.epoch_loop._batches_that_stepped = saved["logger_step"]
        # While Lightning takes an epoch for a restart, it leaves out its plateau schedulers.
        trainer.fit_loop.on_iteration_done()
        if saved["batches"]:
            own = saved["ranks"][ranks.current().rank]
            set_random_state(own["random"], module.device)
            self._logged_sums = own["sums"]


def _add_sums(result: Any, value: torch.Tensor, count: int) -> None:
    value = value.to(result.value.device)
    if result.meta.is_max_reduction or result.meta.is_min_reduction:
        result.value = result.meta.reduce_fx(value, result.value)
    else:
        result.value = value + result.value
    if result.meta.is_mean_reduction:
        result.cumulated_batch_size = result.cumulated_batch_size + count
