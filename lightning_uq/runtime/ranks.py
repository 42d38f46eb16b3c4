"""This process's rank among those that share one trial, and communication between them.

In a single process, every function here returns at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import distributed

from lightning_uq.runtime.files import build_once
from lightning_uq.runtime.progress import hide_progress

Value = TypeVar("Value")

# A rank may wait for as long as another trial takes to train a network that both need.
_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class RankInfo:
    """Which of a node's `devices` a process drives, and on which of the `nodes`."""

    local_rank: int = 0
    devices: int = 1
    node_rank: int = 0
    nodes: int = 1

    @property
    def rank(self) -> int:
        return self.node_rank * self.devices + self.local_rank

    @property
    def world_size(self) -> int:
        return self.nodes * self.devices


_current = RankInfo()
# Python objects travel in a process group on the CPU, apart from the gradients.
_cpu_group: Any = None
# Set once the ranks have come from a user's Trainer: its process group, and ours beside it.
_trainer_groups: tuple[Any, Any] | None = None


def init_process_group(info: RankInfo, init_method: str, *, on_gpus: bool) -> None:
    global _current, _cpu_group, _trainer_groups
    _trainer_groups = None
    if info.rank:
        hide_progress()
    if on_gpus:
        torch.cuda.set_device(info.local_rank)
    distributed.init_process_group(
        "nccl" if on_gpus else "gloo", init_method, rank=info.rank, world_size=info.world_size
    )
    _current, _cpu_group = info, distributed.new_group(backend="gloo", timeout=_TIMEOUT)


def follow(trainer: Any) -> None:
    """Take the ranks of a user's Trainer, or with None go back to a single process.

    It does nothing in the ranks that our own launcher has started.
    """
    global _current, _cpu_group, _trainer_groups
    if _cpu_group and not _trainer_groups:
        return
    if trainer is None or trainer.world_size == 1:
        _current, _cpu_group = RankInfo(), None
        return
    if not _trainer_groups or _trainer_groups[0] is not distributed.group.WORLD:
        ours = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        _trainer_groups = distributed.group.WORLD, ours
    _current, _cpu_group = RankInfo(trainer.global_rank, trainer.world_size), _trainer_groups[1]


@contextmanager
def alone() -> Iterator[None]:
    """Let this rank work as if it were the only process."""
    global _current, _cpu_group
    before, _current, _cpu_group = (_current, _cpu_group), RankInfo(), None
    try:
        yield
    finally:
        _current, _cpu_group = before


def current() -> RankInfo:
    return _current


def rank_and_world_size() -> tuple[int, int]:
    return _current.rank, _current.world_size


def is_global_zero() -> bool:
    return _current.rank == 0


def broadcast(value: Value | None) -> Value:
    """Rank 0's value, on every rank."""
    values = [value]
    if _cpu_group:
        distributed.broadcast_object_list(values, 0, _cpu_group)
    return cast(Value, values[0])


def gather(value: Value) -> list[Value]:
    """On rank 0, every rank's value in order. On the others, an empty list."""
    if not _cpu_group:
        return [value]
    values: list[Any] = [None] * _current.world_size if is_global_zero() else []
    distributed.gather_object(value, values or None, 0, _cpu_group)
    return values


def all_reduce_sum(*values: float) -> list[float]:
    """Each value summed over the ranks."""
    sums = torch.tensor(values, dtype=torch.float64)
    if _cpu_group:
        distributed.all_reduce(sums, group=_cpu_group)
    return sums.tolist()


@contextmanager
def building_together(folder: Path) -> Iterator[Path | None]:
    """`build_once` for all ranks at once. Only rank 0 may write in the draft."""
    with build_once(folder) if is_global_zero() else nullcontext() as draft:
        yield broadcast(draft)
    broadcast(None)


def broadcast_buffers(module: torch.nn.Module) -> None:
    """Give every rank the batch-norm statistics of rank 0."""
    for buffer in module.buffers() if _cpu_group else ():
        distributed.broadcast(buffer, 0)
