"""Which events make up each batch, on each of the ranks that share the work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler


@dataclass(frozen=True)
class BatchSpec:
    """One batch.

    Attributes:
        events: Their numbers.
        augment_seeds: A random integer for each, which decides its augmentation.
        is_filler: Whether it counts for nothing, and only keeps a rank in step with the others.
    """

    events: list[int]
    augment_seeds: list[int] | None = None
    is_filler: bool = False


class TrainSampler(Sampler[BatchSpec]):
    """Shuffled batches, fixed by the seed and the epoch alone. The ranks split each of them."""

    def __init__(
        self, events: np.ndarray, size: int, seed: int, augment: bool, rank: int, ranks: int
    ) -> None:
        self._events, self._size, self._seed, self._augment = events, size, seed, augment
        self._share, self._epoch = slice(rank, None, ranks), 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        # A short last batch would make a noisy step, and upset batch norm.
        return max(1, len(self._events) // self._size)

    def __iter__(self) -> Iterator[BatchSpec]:
        rng = np.random.default_rng([self._seed, self._epoch])
        self._epoch += 1
        augment_seeds = rng.integers(2**31, size=len(self._events))
        drawn = np.stack([rng.permutation(self._events), augment_seeds])
        for first in range(0, len(self) * self._size, self._size):
            events, varied = drawn[:, first : first + self._size][:, self._share].tolist()
            filler = BatchSpec([int(drawn[0, first])], is_filler=True)
            yield BatchSpec(events, varied if self._augment else None) if events else filler


class EvalSampler(Sampler[BatchSpec]):
    """Every event once. The ranks take whole batches in turn, so any count sees the same ones."""

    def __init__(self, events: np.ndarray, size: int, rank: int = 0, ranks: int = 1) -> None:
        self._events, self._size, self._rank, self._ranks = events, size, rank, ranks

    def __len__(self) -> int:
        return -(-len(self._events) // (self._size * self._ranks))

    def __iter__(self) -> Iterator[BatchSpec]:
        for turn in range(len(self)):
            first = (turn * self._ranks + self._rank) * self._size
            events = self._events[first : first + self._size].tolist()
            yield BatchSpec(events) if events else BatchSpec([int(self._events[0])], is_filler=True)


class _Built(Dataset):
    def __init__(self, build: Callable[[BatchSpec], Any]) -> None:
        self._build = build

    def __getitem__(self, spec: BatchSpec) -> Any:
        return self._build(spec)


def _as_it_is(batch: Any) -> Any:
    return batch


def loader(
    sampler: Sampler[BatchSpec], build: Callable[[BatchSpec], Any], workers: int
) -> DataLoader:
    return DataLoader(
        _Built(build),
        batch_size=None,
        sampler=sampler,
        collate_fn=_as_it_is,
        num_workers=workers,
        # Its own generator, so that starting an epoch does not disturb dropout's.
        generator=torch.Generator(),
    )
