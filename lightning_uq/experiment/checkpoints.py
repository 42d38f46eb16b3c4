"""A training's state after its last whole epoch, from which it goes on when started again."""

import io
import logging
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_uq import ranks
from lightning_uq.errors import InputError
from lightning_uq.files import atomic

_log = logging.getLogger(__name__)


def save_tensors(content: Any, path: Path) -> None:
    # Writing to a file itself, torch would report a full disk as a position that is unexpected.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def load_tensors(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes raise every kind
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from error


def epochs_done(path: Path) -> int:
    """How many epochs the checkpoint at `path` holds, or 0 if there is no sound one."""
    if not ranks.is_first() or not path.exists():
        return ranks.share(0)
    try:
        return ranks.share(load_tensors(path)["epoch"] + 1)
    except InputError as error:
        _log.warning(f"{error}, so that training starts again.")
        return ranks.share(0)


class SafeCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Any:
        return ranks.share(load_tensors(Path(path)) if ranks.is_first() else None)


class EveryEpoch(Checkpoint):
    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A checkpoint does not record the decision to stop, so the last epoch is not saved.
        if not trainer.should_stop and trainer.current_epoch + 1 != trainer.max_epochs:
            trainer.save_checkpoint(self._path, weights_only=False)
