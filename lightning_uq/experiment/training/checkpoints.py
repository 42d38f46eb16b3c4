"""A training's state after its last whole epoch, from which it goes on when started again."""

import logging
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_uq.errors import InputError
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors

_log = logging.getLogger(__name__)


def epochs_done(path: Path) -> int:
    """How many epochs the checkpoint at `path` holds, or 0 if there is no sound one."""
    if not ranks.is_global_zero() or not path.exists():
        return ranks.broadcast(0)
    try:
        return ranks.broadcast(load_tensors(path)["epoch"] + 1)
    except InputError as error:
        _log.warning(f"{error}, so that training starts again.")
        return ranks.broadcast(0)


class SafeCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Any:
        return ranks.broadcast(load_tensors(Path(path)) if ranks.is_global_zero() else None)


class EveryEpoch(Checkpoint):
    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A checkpoint does not record the decision to stop, so the last epoch is not saved.
        if not trainer.should_stop and trainer.current_epoch + 1 != trainer.max_epochs:
            trainer.save_checkpoint(self._path, weights_only=False)
