"""Streams batches from files for `predict`. The files need no labels, and nothing is cached."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event_files import Events
from lightning_uq.data.inputs.converter import (
    concat_stats,
    convert_event,
    differences,
)
from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.data.loading.samplers import BatchSpec, EvalSampler, loader
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.detector.repeats import Repeater
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress


class Stream(ABC):
    """The events of some files, to be read once or more.

    Attributes:
        paths: The files, in the order that `locate` numbers them.
        linked: The other files that they read from.
        locate: Gives the file and the entry of each of some events.
        hashes: On rank 0, once `batches` has ended, the hash of each event.
        notes: Likewise, counts of what was left out, by reason.
    """

    locate: Callable[[Any], tuple[Any, Any]]

    def __init__(self, paths: Sequence[Path], linked: Sequence[Path] = ()) -> None:
        self.paths, self.linked, self.hashes = list(paths), list(linked), np.zeros(0, np.int64)
        self.notes: Notes = Counter()

    @abstractmethod
    def batches(self, config: Config, train_stats: Mapping[str, Any]) -> Iterator[Any]:
        """Yield this rank's batches. A bad event raises its InputError on every rank."""

    def differences(self, profile: Mapping[str, Any]) -> list[str]:
        """On rank 0, once `batches` has ended, say how the events differ from a `profile`."""
        return []


def open_stream(source: DataSource, paths: Sequence[Path]) -> Stream:
    if isinstance(source, EventSource):
        return _EventStream(source, paths)
    return _ArrayStream(source, paths)


@dataclass
class _ReadLog:
    """The indices, input statistics and reader notes of the events that were read."""

    events: list[int] = field(default_factory=list)
    stats: list[np.ndarray] = field(default_factory=list)
    notes: Notes = field(default_factory=Counter)
    # A DataLoader would wrap an error in its traceback, so it travels as a value.
    error: InputError | None = None


class _EventStream(Stream):
    def __init__(self, source: EventSource, paths: Sequence[Path]) -> None:
        self._source, self._events = source, Events(paths, source.products)
        files = self._events.files
        super().__init__([file.path for file in files], [p for file in files for p in file.linked])
        self._stats: dict[Path, np.ndarray] = {}
        self.locate = self._events.locate

    def batches(self, config: Config, train_stats: Mapping[str, Any]) -> Iterator[Any]:
        total = _ReadLog()
        read = partial(self._read, draws=config.detector.draws)
        loaded = loader(_sampler(config, len(self._events)), read, config.data.num_workers)
        for batch, log in progress(loaded, label="predicting", unit="batch"):
            if error := ranks.broadcast(next(filter(None, ranks.gather(log.error)), None)):
                raise error
            total.events += log.events
            total.stats += log.stats
            total.notes.update(log.notes)
            yield batch
        if logs := ranks.gather(total):
            stats = concat_stats([part for log in logs for part in log.stats])
            file, _ = self.locate(np.array([e for each in logs for e in each.events], int))
            self._stats = {path: stats[file == number] for number, path in enumerate(self.paths)}
            self.hashes, self.notes = stats["image"], sum((log.notes for log in logs), Counter())

    def differences(self, profile: Mapping[str, Any]) -> list[str]:
        return differences(profile, self._stats, self._source.converter.input_properties)

    def _read(self, spec: BatchSpec, draws: int = 0) -> tuple[Any, _ReadLog]:
        log, inputs, events = _ReadLog([] if spec.is_filler else spec.events), {}, []
        source, batch = self._source, None
        try:
            for index in log.events:
                event, (file, entry) = self._events.read(index, log.notes), self.locate(index)
                with add_file_to_errors(self.paths[file], entry):
                    arrays, row = convert_event(source.converter, event, log.notes, source.detector)
                log.stats.append(row)
                if len(arrays["label"]):
                    inputs[index] = arrays
                    events.append(event)
            if inputs and draws:
                repeater = Repeater(source.converter, source.collate, source.detector, draws)
                batch = repeater(events, list(inputs.values()), list(inputs))
            elif inputs:
                batch = source.collate(list(inputs.values()), list(inputs), None)
        except InputError as error:
            return None, _ReadLog(error=error)
        log.notes["events have no item, and so no row"] += len(log.events) - len(inputs)
        log.stats = [concat_stats(log.stats)]
        return batch, log


class _ArrayStream(Stream):
    def __init__(self, source: DataSource, paths: Sequence[Path]) -> None:
        self._dataset = source.dataset(source.open(paths))
        super().__init__([file.path for file in self._dataset.files])
        self.locate, self.hashes = self._dataset.locate, self._dataset.event_hashes

    def batches(self, config: Config, train_stats: Mapping[str, Any]) -> Iterator[Any]:
        count = len(self._dataset.scored)
        self._dataset.warn_if_unlike(train_stats, np.arange(count))
        for spec in progress(_sampler(config, count), label="predicting", unit="batch"):
            yield None if spec.is_filler else self._dataset.batch(spec.events)


def _sampler(config: Config, events: int) -> EvalSampler:
    size = config.data.test_batch_size or config.data.batch_size
    return EvalSampler(np.arange(events), size)
