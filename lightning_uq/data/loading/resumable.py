"""A loop over training batches that saves its state, for what a method fits after training."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device

from lightning_uq.data.loading.samplers import TrainSampler
from lightning_uq.errors import InputError
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors
from lightning_uq.runtime.resuming import SaveTimer
from lightning_uq.runtime.seeding import random_state, set_random_state

_log = logging.getLogger(__name__)


@dataclass
class ResumableBatches:
    """The `batches` of a `sampler`, with a `path` for the checkpoint of one loop over them."""

    batches: Collection[Any]
    sampler: TrainSampler
    path: Path
    every_seconds: float
    device: torch.device

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)

    def saving(self, count: int, state: dict[str, Any]) -> Iterator[tuple[int, Any]]:
        timer, done = SaveTimer(self.every_seconds), self._restore(state)
        epoch, skipped = divmod(done, len(self))
        self.sampler.set_epoch(epoch)
        self.sampler.skip(skipped)
        stream = chain(islice(self, len(self) - skipped), chain.from_iterable(repeat(self)))
        for step, batch in enumerate(islice(stream, count - done), start=done):
            if step > done and timer.is_due():
                held = {k: v.state_dict() if _is_stateful(v) else v for k, v in state.items()}
                random = random_state(self.device)
                save_tensors({"done": step, "state": held, "random": random}, self.path)
                timer.restart()
            yield step, batch

    def _restore(self, state: dict[str, Any]) -> int:
        if not self.path.exists():
            return 0
        try:
            saved = load_tensors(self.path)
        except InputError as error:
            _log.warning(f"{error}, so that the fit after training starts again.")
            return 0
        _log.info(f"    resuming the fit after training, after {saved['done']:,} batches")
        for name, value in saved["state"].items():
            if _is_stateful(state[name]):
                state[name].load_state_dict(value)
            else:
                state[name] = move_data_to_device(value, self.device)
        set_random_state(saved["random"], self.device)
        return saved["done"]


def resumable(
    batches: Collection[Any], state: dict[str, Any], count: int | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield numbered batches: one epoch, or `count` from as many epochs as that takes.

    In a run of `fit`, a loop that was killed goes on from its last checkpoint. That holds `state`,
    so the loop must keep there all that it changes: tensors, numbers, lists of them, networks and
    optimisers.
    """
    if isinstance(batches, ResumableBatches):
        return batches.saving(count or len(batches), state)
    return enumerate(islice(chain.from_iterable(repeat(batches)), count) if count else batches)


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "load_state_dict")
