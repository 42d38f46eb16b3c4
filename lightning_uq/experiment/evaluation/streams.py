"""Streams batches from files for `predict`. The files need no labels, and nothing is cached."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event_files import Events
from lightning_uq.data.inputs.converter import (
    concat_stats,
    convert_event,
    format_notes,
    warn_if_unlike,
)
from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.data.loading.samplers import BatchSpec, EvalSampler, loader
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress

_log = logging.getLogger(__name__)


def open_stream(source: DataSource, paths: Sequence[Path]) -> "_EventStream | _ArrayStream":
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


class _EventStream:
    def __init__(self, source: EventSource, paths: Sequence[Path]) -> None:
        self._source, self._events = source, Events(paths, source.products)
        self.paths = [file.path for file in self._events.files]
        self.locate = self._events.locate

    def batches(self, config: Config, train_stats: Mapping[str, Any]) -> Iterator[Any]:
        """Yield this rank's batches, then warn if the events are unlike the training data."""
        total = _ReadLog()
        loaded = loader(_sampler(config, len(self._events)), self._read, config.data.num_workers)
        for batch, log in progress(loaded, label="predicting", unit="batch"):
            if log.error:
                raise log.error
            total.events += log.events
            total.stats += log.stats
            total.notes.update(log.notes)
            yield batch
        if logs := ranks.gather(total):
            stats = concat_stats([part for log in logs for part in log.stats])
            file, _ = self.locate(np.array([e for each in logs for e in each.events], int))
            by_file = {path: stats[file == number] for number, path in enumerate(self.paths)}
            warn_if_unlike(train_stats, by_file, self._source.converter.input_properties)
            for line in format_notes(sum((log.notes for log in logs), Counter())):
                _log.info(f"Note: {line}.")

    def _read(self, spec: BatchSpec) -> tuple[Any, _ReadLog]:
        log, inputs = _ReadLog([] if spec.is_filler else spec.events), {}
        try:
            for index in log.events:
                event, (file, entry) = self._events.read(index, log.notes), self.locate(index)
                with add_file_to_errors(self.paths[file], entry):
                    arrays, stats = convert_event(self._source.converter, event, log.notes)
                log.stats.append(stats)
                if len(arrays["label"]):
                    inputs[index] = arrays
        except InputError as error:
            return None, _ReadLog(error=error)
        log.notes["events have no item, and so no row"] += len(log.events) - len(inputs)
        log.stats = [concat_stats(log.stats)]
        batch = self._source.collate(list(inputs.values()), list(inputs), None) if inputs else None
        return batch, log


class _ArrayStream:
    def __init__(self, source: DataSource, paths: Sequence[Path]) -> None:
        self._dataset = source.dataset(source.open(paths))
        self.paths, self.locate = [file.path for file in self._dataset.files], self._dataset.locate

    def batches(self, config: Config, train_stats: Mapping[str, Any]) -> Iterator[Any]:
        count = len(self._dataset.scored)
        self._dataset.warn_if_unlike(train_stats, np.arange(count))
        for spec in progress(_sampler(config, count), label="predicting", unit="batch"):
            yield None if spec.is_filler else self._dataset.batch(spec.events)


def _sampler(config: Config, events: int) -> EvalSampler:
    size = config.data.test_batch_size or config.data.batch_size
    return EvalSampler(np.arange(events), size)
