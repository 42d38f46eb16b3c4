"""Samplers that choose the events of each batch, for each of the ranks that share the work."""

import multiprocessing
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, get_worker_info

from lightning_uq.runtime import ranks


@dataclass(frozen=True)
class BatchSpec:
    """The events of one batch.

    Attributes:
        events: Their indices in the dataset.
        augment_seeds: A random integer for each, which decides its augmentation.
        is_filler: Whether the batch is ignored, and only keeps a rank in step with the others.
        epoch: The training epoch that it is part of.
    """

    events: list[int]
    augment_seeds: list[int] | None = None
    is_filler: bool = False
    epoch: int = 0


class _BatchSpecSampler(DistributedSampler):
    """Lightning leaves a DistributedSampler in place. Its own would repeat events on some ranks.

    The rank is looked up at each use, since a loader may be made before the processes start.
    """

    def __init__(self, events: np.ndarray, size: int) -> None:
        self._events, self._size, self.epoch = events, size, 0
        self._skipped = 0

    def skip(self, batches: int) -> None:
        """Leave out this rank's first batches, in the next pass only. The length stays the same."""
        self._skipped = batches

    def _steps(self) -> range:
        first, self._skipped = self._skipped, 0
        return range(first, len(self))

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return ranks.current().world_size

    @property
    def rank(self) -> int:  # type: ignore[override]
        return ranks.current().rank


class TrainSampler(_BatchSpecSampler):
    """Shuffled batches that depend only on the seed and the epoch. The ranks split each batch."""

    def __init__(self, events: np.ndarray, size: int, seed: int, augment: bool) -> None:
        super().__init__(events, size)
        self.seed, self._augment = seed, augment

    def __len__(self) -> int:
        # A short last batch would make a noisy step, and upset batch norm.
        return max(1, len(self._events) // self._size)

    def __iter__(self) -> Iterator[BatchSpec]:
        rng, epoch = np.random.default_rng([self.seed, self.epoch]), self.epoch
        self.epoch += 1
        augment_seeds = rng.integers(2**31, size=len(self._events))
        drawn = np.stack([rng.permutation(self._events), augment_seeds])
        share = slice(self.rank, None, self.num_replicas)
        for step in self._steps():
            first = step * self._size
            events, seeds = drawn[:, first : first + self._size][:, share].tolist()
            filler = BatchSpec([int(drawn[0, first])], is_filler=True)
            spec = BatchSpec(events, seeds if self._augment else None, epoch=epoch)
            yield spec if events else filler


class EvalSampler(_BatchSpecSampler):
    """Every event once. The ranks take whole batches in turn, so their number changes no batch."""

    def __len__(self) -> int:
        return -(-len(self._events) // (self._size * self.num_replicas))

    def __iter__(self) -> Iterator[BatchSpec]:
        for step in self._steps():
            first = (step * self.num_replicas + self.rank) * self._size
            events = self._events[first : first + self._size].tolist()
            yield BatchSpec(events) if events else BatchSpec([int(self._events[0])], is_filler=True)


class Batches(Dataset):
    """A dataset whose index is a `BatchSpec`. `items` is how many labelled items an epoch has."""

    def __init__(self, build: Callable[[BatchSpec], Any], items: int | None) -> None:
        self._build, self.items = build, items

    def __getitem__(self, spec: BatchSpec) -> Any:
        return self._build(spec)


class _Pickled:
    """Unpickles as the object that it holds the pickle of."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)


class _Collate:
    """Takes the one batch from its list. In a worker, it also pickles it for the main process.

    A DataLoader would pickle it in a thread, where an error leaves the main process waiting for
    ever. Shared memory fails if /dev/shm is full, or if TMPDIR is too long for a socket's name.
    """

    _can_share = True

    def __call__(self, batches: list[Any]) -> Any:
        (batch,) = batches
        if get_worker_info() is None:
            return batch
        if self._can_share:
            try:
                return _Pickled(bytes(ForkingPickler.dumps(batch)))
            except (OSError, RuntimeError):
                self._can_share = False
        return _Pickled(pickle.dumps(batch))


def loader(
    sampler: _BatchSpecSampler,
    build: Callable[[BatchSpec], Any],
    workers: int,
    items: int | None = None,
    *,
    is_reused: bool = False,
) -> DataLoader:
    """Return a loader of the sampler's batches. `is_reused` says that it serves several passes."""
    return DataLoader(
        Batches(build, items),
        # Each index is a whole batch already. Lightning's predict loop needs a batch sampler.
        batch_size=1,
        sampler=sampler,
        collate_fn=_Collate(),
        num_workers=workers,
        # A worker that is not forked takes seconds to import torch.
        persistent_workers=is_reused and workers > 0 and _start_method() != "fork",
        # Its own generator, so that starting an epoch does not disturb dropout's.
        generator=torch.Generator(),
    )


def _start_method() -> str:
    # Without `allow_none`, asking would fix the method, and a user could no longer set it.
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]
