"""The LightningDataModule."""

import hashlib
import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from lightning_uq.data.event import UNKNOWN
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.data.loading.config import DataConfig
from lightning_uq.data.loading.dataset import DataSource, ItemDataset
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.loading.samplers import BatchSpec, EvalSampler, TrainSampler, loader
from lightning_uq.data.loading.splits import Split, bootstrap, folder_roles, split_events
from lightning_uq.data.shifts import Shift
from lightning_uq.errors import InputError
from lightning_uq.runtime import ranks

_log = logging.getLogger(__name__)


class EventDataModule(LightningDataModule):
    """Splits events, and serves them in batches for any task.

    Args:
        config: The `data` settings.
        source: The task's way to its files and inputs.
        testing: Whether nothing will be trained, so that a `test` folder is all that is needed.
        ood_labels: Whether labels only say if an item is of no class that was trained.
    """

    def __init__(
        self,
        config: DataConfig,
        source: DataSource,
        *,
        testing: bool = False,
        ood_labels: bool = False,
    ) -> None:
        super().__init__()
        self.config, self.is_sample, self._example = config, config.path is None, source.example
        paths = source.find(config.path)
        self.roles = folder_roles(paths)
        if testing and "test" in self.roles:
            paths = [path for path, role in zip(paths, self.roles, strict=True) if role == "test"]
            self.roles = [role for role in self.roles if role == "test"]
        self.files = source.open(paths)
        role_of = dict(zip(paths, self.roles, strict=True))
        self.roles = [role_of[file.path] for file in self.files]
        if not any(self.roles) and len({file.role for file in self.files}) > 1:
            self.roles = [file.role or "train" for file in self.files]
        self.dataset = source.dataset(self.files, ood_labels=ood_labels)
        self.split = split_events(
            np.repeat([role or "train" for role in self.roles], [f.events for f in self.files]),
            val_fraction=config.val_fraction,
            test_fraction=config.test_fraction,
            calibration_fraction=config.calibration_fraction or 0,
            min_val=config.min_val_events,
            seed=config.split_seed,
            max_train=config.max_train_events,
        )
        self._seed = self._first_epoch = 0

    @property
    def fingerprint(self) -> str:
        """Names the files' content, order and folder roles, wherever they are."""
        return digest_of([[file.identity for file in self.files], self.roles])

    def describe(self) -> str:
        source = self.files[0].path if len(self.files) == 1 else f"{len(self.files)} files"
        sizes = {part: len(events) for part, events in vars(self.split).items()}
        parts = ", ".join(f"{size:,} {part}" for part, size in sizes.items() if size)
        how = ", split by name" if any(self.roles) else ", split at random"
        events = f"events{how * bool(sizes['train'])}: {parts}"
        return f"{self._example if self.is_sample else source} ({events})"

    def notes(self) -> list[str]:
        """What was left out, and why."""
        idle = {
            "events have nothing to score, and are skipped": int((self.dataset.scored == 0).sum())
        }
        return format_notes({**self.dataset.notes, **idle})

    def split_digest(self) -> str:
        parts = [events.astype("<i8").tobytes() for events in vars(self.split).values()]
        return digest_of([hashlib.sha256(part).hexdigest() for part in parts if part])

    def check_testable(self) -> None:
        self._check_scored("test")

    def check_trainable(self) -> None:
        """Refuse a split with nothing to score, and say if test events repeat training ones."""
        for part in ("train", "val", "test"):
            self._check_scored(part)
        if (most := self.config.max_train_events or 0) > len(self.split.train):
            _log.warning(
                f"data.max_train_events is {most:,}, but there are only "
                f"{len(self.split.train):,} training events."
            )
        trained = self.training_profile()
        self.dataset.warn_if_unlike(trained, self._scored(self.split.train))
        self.compare_with(trained)
        if repeated := self.count_seen(self.seen_event_hashes()):
            _log.warning(
                f"{repeated:,} test events are copies of training or validation events, "
                "so the results are too good. Is a file, or a revision of it, listed twice?"
            )

    def training_profile(self) -> dict[str, Any]:
        return self.dataset.profile(self._scored(self.split.train))

    def compare_with(self, trained: Mapping[str, Any]) -> None:
        """Warn where the test events are unlike those of a `training_profile`."""
        self.dataset.warn_if_unlike(trained, self._scored(self.split.test))

    def seen_event_hashes(self) -> np.ndarray:
        """The digests of the images that train a network or choose its weights."""
        return np.unique(
            self.dataset.event_hashes[np.concatenate([self.split.train, self.split.val])]
        )

    def count_seen(self, images: np.ndarray) -> int:
        """How many scored test events are among `images`."""
        return int(np.isin(self.dataset.event_hashes[self._scored(self.split.test)], images).sum())

    def for_training(self, seed: int, *, resample: bool, first_epoch: int = 0) -> Self:
        """This data for one network. A resample is drawn here, once for its whole training."""
        member = copy(self)
        member._seed, member._first_epoch = seed, first_epoch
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

    def testing_on(self, events: np.ndarray) -> Self:
        other = copy(self)
        other.split = replace(self.split, test=events)
        return other

    def shifted(self, shift: Shift, cache: Path | None = None) -> Self:
        """The test events alone, under a shift."""
        if not shift.strengths():
            return self
        other = copy(self)
        other.dataset = self.dataset.shifted(shift, self.split.test, cache)
        if not other.dataset.scored[self.split.test].any():
            words = ", ".join(f"shift.{key}={value:g}" for key, value in shift.strengths().items())
            raise InputError(f"{words} leaves nothing to score. Choose a weaker shift.")
        return other

    @cached_property
    def training_items(self) -> int:
        return int(self.dataset.scored[self.split.train].sum())

    def train_dataloader(self) -> DataLoader:
        events, config = self._scored(self.split.train), self.config
        sampler = TrainSampler(
            events, config.batch_size, self._seed, config.augment, *ranks.rank_and_world_size()
        )
        # Workers start to load before Lightning says which epoch it resumes at.
        sampler.set_epoch(self._first_epoch)
        return loader(sampler, partial(_batch, self.dataset), config.num_workers)

    def val_dataloader(self) -> DataLoader:
        return self.in_order(self.split.val)

    def test_dataloader(self) -> DataLoader:
        return self.in_order(self.split.test)

    def in_order(self, events: np.ndarray, size: int | None = None) -> DataLoader:
        size = size or self.config.test_batch_size or self.config.batch_size
        sampler = EvalSampler(self._scored(events), size, *ranks.rank_and_world_size())
        return loader(sampler, partial(_batch, self.dataset), self.config.num_workers)

    def _check_scored(self, part: str) -> None:
        events = getattr(self.split, part)
        if not self.dataset.scored[events].any():
            raise InputError(
                f"the {part} split has {len(events)} of the {len(self.dataset.scored)} events in "
                "data.path, and nothing to score in them. Give more events, or check that the "
                "files have the labels that are scored, such as primary flags: `describe` says."
            )

    def _scored(self, events: np.ndarray) -> np.ndarray:
        return events[self.dataset.scored[events] > 0]


def _batch(dataset: ItemDataset, spec: BatchSpec) -> Any:
    batch = dataset.batch(spec.events, spec.augment_seeds)
    if spec.is_filler:
        batch.label.fill_(UNKNOWN)
        batch.event.fill_(UNKNOWN)
    return batch
