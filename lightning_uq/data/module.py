"""The LightningDataModule."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from lightning_uq.data.dataset import ItemDataset
from lightning_uq.data.fingerprint import DataFile, digest_of, identify
from lightning_uq.data.sources import find_files, sample_path
from lightning_uq.data.splits import Split, bootstrap, folder_roles, split_events
from lightning_uq.errors import InputError
from lightning_uq.settings import MAX_SEED, at_least, between, ruled

_SAMPLE_WORDS = "the bundled Geant4 events, a small demonstration sample that is not PILArNet"

_log = logging.getLogger(__name__)


def _share(default: float) -> Any:
    return ruled(default, lambda value: 0 < value < 1, "above 0 and below 1")


@dataclass
class DataConfig:
    path: list[str] | None = None
    val_fraction: float = _share(0.02)
    test_fraction: float = _share(0.18)
    min_val_events: int = at_least(60, 0)
    split_seed: int = between(0, 0, MAX_SEED)
    batch_size: int = at_least(32, 1)
    augment: bool = True
    num_workers: int = between(0, 0, 256)
    cache: str | None = None


class EventDataModule(LightningDataModule):
    """Splits events, and serves them in batches for any task.

    Args:
        config: The `data` settings.
        make_dataset: Turns files into the task's inputs.
        sample: The kind of bundled sample to use when `config.path` is unset.
        cache: A folder for what can be built again.
        testing: Whether nothing will be trained, so that a `test` folder is all that is needed.
    """

    def __init__(
        self,
        config: DataConfig,
        make_dataset: Callable[[Sequence[DataFile]], ItemDataset],
        *,
        sample: str,
        cache: Path,
        testing: bool = False,
    ) -> None:
        super().__init__()
        self.config = config
        paths = find_files(sample_path(sample) if config.path is None else config.path)
        self.is_sample = config.path is None
        self.roles = folder_roles(paths)
        if testing and "test" in self.roles:
            paths = [path for path, role in zip(paths, self.roles, strict=True) if role == "test"]
            self.roles = [role for role in self.roles if role == "test"]
        self.files = [identify(path, cache) for path in paths]
        self.dataset = make_dataset(self.files)
        self.split = split_events(
            np.repeat([role or "train" for role in self.roles], [f.events for f in self.files]),
            val_fraction=config.val_fraction,
            test_fraction=config.test_fraction,
            min_val=config.min_val_events,
            seed=config.split_seed,
        )
        self._seed = 0

    @property
    def fingerprint(self) -> str:
        """Names the files' content, order and folder roles, wherever they are."""
        return digest_of([[file.sha256 for file in self.files], self.roles])

    def describe(self) -> str:
        source = self.files[0].path if len(self.files) == 1 else f"{len(self.files)} files"
        sizes = {part: len(events) for part, events in vars(self.split).items()}
        parts = ", ".join(f"{size:,} {part}" for part, size in sizes.items() if size)
        how = ", split by name" if any(self.roles) else ", split at random"
        events = f"events{how * bool(sizes['train'])}: {parts}"
        return f"{_SAMPLE_WORDS if self.is_sample else source} ({events})"

    def split_digest(self) -> str:
        parts = [events.astype("<i8").tobytes() for events in vars(self.split).values()]
        return digest_of([hashlib.sha256(part).hexdigest() for part in parts])

    def check_testable(self) -> None:
        self._check_scored("test")

    def check_trainable(self) -> None:
        """Refuse a split with nothing to score, and say if test events repeat training ones."""
        for part in vars(self.split):
            self._check_scored(part)
        self.compare_traits(self.dataset.traits(self.split.train))
        if repeated := self.count_seen(self.seen_images()):
            _log.warning(
                f"{repeated:,} test events are copies of training or validation events, "
                "so the results are too good. Is a file, or a revision of it, listed twice?"
            )

    def compare_traits(self, in_training: dict[str, str]) -> None:
        for trait, now in self.dataset.traits(self.split.test).items():
            if (then := in_training.get(trait, now)) != now:
                _log.warning(f"The training has {then} {trait}, but the test has {now} ones.")

    def seen_images(self) -> np.ndarray:
        """The digests of the images that train a network or choose its weights."""
        return np.unique(self.dataset.images[np.concatenate([self.split.train, self.split.val])])

    def count_seen(self, images: np.ndarray) -> int:
        """How many scored test events are among `images`."""
        return int(np.isin(self.dataset.images[self._scored(self.split.test)], images).sum())

    def for_training(self, seed: int, *, resample: bool) -> Self:
        """This data for one network. A resample is drawn here, once for its whole training."""
        member = copy(self)
        member._seed = seed
        if resample:
            events = bootstrap(self._scored(self.split.train), seed)
            member.split = replace(self.split, train=events)
        return member

    def for_testing_only(self) -> Self:
        """This data for a network trained elsewhere: its `test` folder, or else all of it."""
        if "test" in self.roles:
            return self
        whole = copy(self)
        nothing = self.split.train[:0]
        whole.split = Split(nothing, nothing, np.arange(len(self.dataset.scored)))
        return whole

    def train_dataloader(self) -> DataLoader:
        events = self._scored(self.split.train)
        collate = partial(_training_batch, self.dataset, self.config.augment)
        # A short last batch makes a noisy step, and upsets batch norm.
        drop_last = len(events) > self.config.batch_size
        return self._loader(_Epochs(events, self._seed), collate, drop_last=drop_last)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self._scored(self.split.val), self.dataset.batch)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self._scored(self.split.test), self.dataset.batch)

    def _check_scored(self, part: str) -> None:
        events = getattr(self.split, part)
        if not self.dataset.scored[events].any():
            raise InputError(
                f"the {part} split has {len(events)} of the {len(self.dataset.scored)} events in "
                "data.path, and nothing to score in them. Give more events, or check that the "
                "files have the labels that are scored."
            )

    def _scored(self, events: np.ndarray) -> np.ndarray:
        return events[self.dataset.scored[events] > 0]

    def _loader(self, order: Any, collate: Callable, *, drop_last: bool = False) -> DataLoader:
        return DataLoader(
            _Identity(),
            batch_size=self.config.batch_size,
            sampler=order,
            collate_fn=collate,
            drop_last=drop_last,
            num_workers=self.config.num_workers,
            # Its own generator, so that starting an epoch does not disturb dropout's.
            generator=torch.Generator(),
        )


class _Epochs(Sampler[tuple[int, int]]):
    """Shuffled events, each with its augmentation, fixed by the seed and the epoch alone."""

    def __init__(self, events: np.ndarray, seed: int) -> None:
        self._events, self._seed, self._epoch = events, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._events)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        rng = np.random.default_rng([self._seed, self._epoch])
        self._epoch += 1
        variations = rng.integers(2**31, size=len(self))
        yield from zip(rng.permutation(self._events).tolist(), variations.tolist(), strict=True)


class _Identity(Dataset):
    """Passes on what the sampler drew, since a task builds each batch in one go."""

    def __getitem__(self, drawn: Any) -> Any:
        return drawn


def _training_batch(dataset: ItemDataset, augment: bool, drawn: list[tuple[int, int]]) -> Any:
    events, variations = zip(*drawn, strict=True)
    return dataset.batch(events, variations if augment else None)
