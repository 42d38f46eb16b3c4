"""This process's place among those that share one trial. Alone, every call here is trivial."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import distributed

from lightning_uq.files import building
from lightning_uq.progress import hide_progress

Value = TypeVar("Value")

# A rank may wait for as long as another trial takes to train a network that both need.
_PATIENCE = timedelta(days=30)


@dataclass(frozen=True)
class Seat:
    """Which of a node's `devices` a process drives, on which of the `nodes`."""

    device: int = 0
    devices: int = 1
    node: int = 0
    nodes: int = 1

    @property
    def rank(self) -> int:
        return self.node * self.devices + self.device

    @property
    def ranks(self) -> int:
        return self.nodes * self.devices


_seat = Seat()
# Decisions and results travel through the CPU, apart from the gradients.
_messages: Any = None


def join(seat: Seat, meeting_point: str, *, on_gpus: bool) -> None:
    global _seat, _messages
    if seat.rank:
        hide_progress()
    if on_gpus:
        torch.cuda.set_device(seat.device)
    distributed.init_process_group(
        "nccl" if on_gpus else "gloo", meeting_point, rank=seat.rank, world_size=seat.ranks
    )
    _seat, _messages = seat, distributed.new_group(backend="gloo", timeout=_PATIENCE)


def seat() -> Seat:
    return _seat


def place() -> tuple[int, int]:
    """This rank, and how many there are."""
    return _seat.rank, _seat.ranks


def is_first() -> bool:
    return _seat.rank == 0


def share(value: Value | None) -> Value:
    """The first rank's value, on every rank."""
    box = [value]
    if _messages:
        distributed.broadcast_object_list(box, 0, _messages)
    return cast(Value, box[0])


def gather(value: Value) -> list[Value]:
    """Every rank's value in order on the first rank, and nothing on the others."""
    if not _messages:
        return [value]
    values: list[Any] = [None] * _seat.ranks * is_first()
    distributed.gather_object(value, values or None, 0, _messages)
    return values


def total(*values: float) -> list[float]:
    """Each value summed over the ranks."""
    sums = torch.tensor(values, dtype=torch.float64)
    if _messages:
        distributed.all_reduce(sums, group=_messages)
    return sums.tolist()


@contextmanager
def building_together(folder: Path) -> Iterator[Path | None]:
    """`building` for all ranks at once. Only the first may write in the draft."""
    with building(folder) if is_first() else nullcontext() as draft:
        yield share(draft)
    share(None)


def copy_buffers(module: torch.nn.Module) -> None:
    """Give every rank the first one's batch-norm statistics."""
    for buffer in module.buffers() if _messages else ():
        distributed.broadcast(buffer, 0)
