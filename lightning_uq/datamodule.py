"""The LightningDataModule of all tasks."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from lightning_uq.data.event import UNKNOWN
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.data.loading.dataset import ItemDataset
from lightning_uq.data.loading.event_dataset import EventDataset
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.loading.samplers import BatchSpec, EvalSampler, TrainSampler, loader
from lightning_uq.data.loading.splits import Split, bootstrap, folder_roles, split_events
from lightning_uq.data.shifts import Shift
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.repeats import RepeatedEvents
from lightning_uq.detector.transforms import DetectorTransform
from lightning_uq.detector.varied import VariedEvents
from lightning_uq.errors import InputError
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import TaskConfig, cache_folder, calibration_fraction, input_settings

__all__ = ["EventDataModule"]

_log = logging.getLogger(__name__)


class EventDataModule(LightningDataModule):
    """Opens the files of `data.path`, splits their events, and serves batches for `config.task`.

    The samplers share the batches among the ranks of the Trainer, whatever its
    `use_distributed_sampler` says. For an ensemble, there is a training loader for each member.

    Args:
        config: What `load_config` returns.
        testing: Whether nothing will be trained, so that a `test` folder is all that is needed.
        ood_labels: Whether labels only say if an item is of no class that was trained.

    Attributes:
        split: The indices of the `train`, `val`, `calibration` and `test` events.
        seen_before: The hashes of the events that trained the run which is being fine-tuned.
    """

    def __init__(
        self, config: TaskConfig, *, testing: bool = False, ood_labels: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(config, TaskConfig):
            raise InputError(f"config must be what `load_config` returns, not {config!r:.60}")
        source = TASKS[config.task].source(config, cache_folder(config))
        settings = self.config = deepcopy(config.data)
        self.is_sample, self._example = settings.path is None, source.example
        self._seed, self._shift, self._is_checked = config.seed, copy(config.shift), False
        self._detector = deepcopy(config.detector)
        self.input_settings = input_settings(config, TASKS[config.task].sections)
        self.seen_before = np.zeros(0, np.int64)
        paths = source.find(settings.path)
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
            val_fraction=settings.val_fraction,
            test_fraction=settings.test_fraction,
            calibration_fraction=calibration_fraction(config),
            min_val=settings.min_val_events,
            seed=settings.split_seed,
            max_train=settings.max_train_events,
        )

    def setup(self, stage: str) -> None:
        ranks.follow(self.trainer)
        # Lightning remarks on the module's hook for plain DataLoaders, which it then rightly uses.
        warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer`.* but")
        if stage == "fit" and not self._is_checked:
            self.check_trainable()
        elif stage in ("test", "predict"):
            self.check_testable()

    def teardown(self, stage: str) -> None:
        ranks.follow(None)

    def train_dataloader(self) -> DataLoader | dict[str, DataLoader]:
        """Return one loader, or while an ensemble trains, one for each member by its name."""
        trainer = self.trainer
        if not trainer or trainer.state.stopped:
            return self.member_dataloader(self._seed)
        module: Any = trainer.lightning_module
        if not (members := getattr(module, "member_specs", None)):
            return self.member_dataloader(self._seed)
        # Workers start to load before Lightning tells the sampler which epoch it resumes at.
        epoch = max(trainer.current_epoch, module.resumed_epoch)
        done = module.resumed_batches if epoch == module.resumed_epoch else 0
        loaders = [self.member_dataloader(m.seed, m.resample, epoch, done) for m in members]
        if len(members) == 1 and not members[0].resample:
            return loaders[0]
        return {f"member_{number}": each for number, each in enumerate(loaders)}

    def member_dataloader(
        self, seed: int, resample: bool = False, epoch: int = 0, done: int = 0
    ) -> DataLoader:
        """Return one network's training loader. A resample is drawn once, for all its epochs.

        Its first pass is `epoch`, without the first `done` batches.
        """
        events, config = self._scored(self.split.train), self.config
        events = bootstrap(events, seed) if resample else events
        sampler = TrainSampler(events, config.batch_size, seed, config.augment)
        sampler.set_epoch(epoch)
        sampler.skip(done)
        items = int(self.dataset.scored[events].sum())
        build = self._builder(self.split.train, seed)
        return loader(sampler, build, config.num_workers, items, is_reused=True)

    def val_dataloader(self) -> DataLoader:
        return self.held_out(self.split.val, is_reused=True)

    def test_dataloader(self) -> DataLoader:
        """Return the test split's loader, under the config's `shift`."""
        return self.shifted(self._shift).with_draws().in_order(self.split.test)

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def in_order(self, events: np.ndarray, size: int | None = None) -> DataLoader:
        """Return a loader of these events, without shuffling or augmentation."""
        size = size or self.config.test_batch_size or self.config.batch_size
        sampler = EvalSampler(self._scored(events), size)
        return loader(sampler, partial(_batch, self.dataset), self.config.num_workers)

    def held_out(
        self, events: np.ndarray, *, is_reused: bool = False, only: np.ndarray | None = None
    ) -> DataLoader:
        """As `in_order`, under the mixture of detectors that the training has.

        With `only`, it serves just those of the events, from the inputs that are cached for all.
        """
        size = self.config.test_batch_size or self.config.batch_size
        sampler = EvalSampler(self._scored(events if only is None else only), size)
        return loader(sampler, self._builder(events), self.config.num_workers, is_reused=is_reused)

    @property
    def batch_size(self) -> int:
        """`data.batch_size`, under the name that Lightning's Tuner looks for."""
        return self.config.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.config.batch_size = size

    @property
    def identity(self) -> dict[str, str]:
        """The hashes of the files and of their split, which a checkpoint stores."""
        return {"fingerprint": self.fingerprint, "split": self.split_digest()}

    @property
    def fingerprint(self) -> str:
        """A hash of the files' content, order and folder roles, but not of their paths."""
        return digest_of([[file.identity for file in self.files], self.roles])

    def describe(self) -> str:
        source = self.files[0].path if len(self.files) == 1 else f"{len(self.files)} files"
        sizes = {part: len(events) for part, events in vars(self.split).items()}
        parts = ", ".join(f"{size:,} {part}" for part, size in sizes.items() if size)
        how = ", split by name" if any(self.roles) else ", split at random"
        events = f"events{how if sizes['train'] else ''}: {parts}"
        return f"{self._example if self.is_sample else source} ({events})"

    def notes(self) -> list[str]:
        """Return what was left out of the inputs, and why."""
        idle = {"events have nothing to score, and are skipped": self.dataset.count_unscored()}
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
        trained, self._is_checked = self.training_profile(), True
        self.dataset.warn_if_unlike(trained, self._scored(self.split.train))
        self.compare_with(trained)
        # Any copies under `detector.vary` are made now, on all cores, and not by each trial.
        self._builder(self.split.train, self._seed)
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
        """Return the hashes of the events that train a network or choose its weights."""
        own = self.dataset.event_hashes[np.concatenate([self.split.train, self.split.val])]
        return np.union1d(own, self.seen_before)

    def count_seen(self, hashes: np.ndarray, part: str = "test") -> int:
        """Return how many labelled events of a part of the split have one of these hashes."""
        events = self._scored(getattr(self.split, part))
        return int(np.isin(self.dataset.event_hashes[events], hashes).sum())

    def for_testing_only(self) -> Self:
        """Return a copy that tests its `test` folder, or if it has none, all its events."""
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
        """Return a copy that has only the test events, under this shift and not the config's."""
        other = copy(self)
        other._shift = Shift()
        if not shift.strengths():
            return other
        other.dataset = self.dataset.shifted(shift, self.split.test, cache)
        if not other.dataset.scored[self.split.test].any():
            words = ", ".join(f"shift.{key}={value:g}" for key, value in shift.strengths().items())
            raise InputError(f"{words} leaves nothing to score. Choose a weaker shift.")
        return other

    def measured_by(self, detector: DetectorConfig, cache: Path | None = None) -> Self:
        """Return a copy for testing under this detector in place of the config's."""
        other, transform = copy(self), DetectorTransform.of(detector)
        other._detector = detector
        if not isinstance(self.dataset, EventDataset):
            return other
        transform = transform and transform.for_labelled()
        now, wanted = (each and each.identity for each in (self.dataset.transform, transform))
        if now != wanted:
            other.dataset = self.dataset.transformed(transform, self.split.test, cache)
        if self.dataset.scored[self.split.test].any() and not other.dataset.scored.any():
            words = ", ".join(f"{key}={value}" for key, value in detector.conditions().items())
            raise InputError(f"{words} leaves nothing to score. Check its threshold and gain.")
        return other

    def with_draws(self) -> Self:
        """Return a copy whose `in_order` batches repeat each event under `detector.draws` draws."""
        transform, draws = DetectorTransform.of(self._detector), self._detector.draws
        if not transform or not draws:
            return self
        assert isinstance(self.dataset, EventDataset)
        other = copy(self)
        other.dataset = RepeatedEvents(self.dataset, transform.for_labelled(), draws)
        return other

    def _builder(self, events: np.ndarray, seed: int | None = None) -> Callable[[BatchSpec], Any]:
        """Return what makes these events' batches: to train from a seed, or else to validate."""
        if not self._detector.vary:
            return partial(_batch, self.dataset)
        assert isinstance(self.dataset, EventDataset)
        varied = VariedEvents(self.dataset, events, self._detector, is_held_out=seed is None)
        return partial(_varied_batch, varied, seed or 0)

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
    return _unless_filler(dataset.batch(spec.events, spec.augment_seeds), spec)


def _varied_batch(varied: VariedEvents, seed: int, spec: BatchSpec) -> Any:
    return _unless_filler(varied.batch(spec.events, spec.augment_seeds, seed, spec.epoch), spec)


def _unless_filler(batch: Any, spec: BatchSpec) -> Any:
    if spec.is_filler:
        batch.label.fill_(UNKNOWN)
        batch.event.fill_(UNKNOWN)
    return batch
