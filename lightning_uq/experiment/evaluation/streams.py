"""The batches of files that need have no labels, each read once and not cached."""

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
class _Reading:
    """What came of reading some events."""

    events: list[int] = field(default_factory=list)
    stats: list[np.ndarray] = field(default_factory=list)
    notes: Notes = field(default_factory=Counter)
    # A DataLoader would wrap an error in its traceback, so it travels as a value.
    error: InputError | None = None


class _EventStream:
    def __init__(self, source: EventSource, paths: Sequence[Path]) -> None:
        self._source, self.paths = source, paths
        self._events = Events(paths, source.products)
        self.locate = self._events.locate

    def batches(self, config: Config, trained: Mapping[str, Any]) -> Iterator[Any]:
        """This rank's. At their end it says how the events differ from those `trained` on."""
        seen = _Reading()
        loaded = loader(_sampler(config, len(self._events)), self._read, config.data.num_workers)
        for batch, reading in progress(loaded, label="predicting", unit="batch"):
            if reading.error:
                raise reading.error
            seen.events += reading.events
            seen.stats += reading.stats
            seen.notes.update(reading.notes)
            yield batch
        if readings := ranks.gather(seen):
            stats = concat_stats([part for reading in readings for part in reading.stats])
            file, _ = self.locate(np.array([e for each in readings for e in each.events], int))
            by_file = {path: stats[file == number] for number, path in enumerate(self.paths)}
            warn_if_unlike(trained, by_file, self._source.converter.input_properties)
            for line in format_notes(sum((reading.notes for reading in readings), Counter())):
                _log.info(f"Note: {line}.")

    def _read(self, spec: BatchSpec) -> tuple[Any, _Reading]:
        reading, filled = _Reading([] if spec.is_filler else spec.events), {}
        try:
            for index in reading.events:
                event, (file, entry) = self._events.read(index, reading.notes), self.locate(index)
                with add_file_to_errors(self.paths[file], entry):
                    arrays, stats = convert_event(self._source.converter, event, reading.notes)
                reading.stats.append(stats)
                if len(arrays["label"]):
                    filled[index] = arrays
        except InputError as error:
            return None, _Reading(error=error)
        reading.notes["events have no item, and so no row"] += len(reading.events) - len(filled)
        reading.stats = [concat_stats(reading.stats)]
        batch = self._source.collate(list(filled.values()), list(filled), None) if filled else None
        return batch, reading


class _ArrayStream:
    def __init__(self, source: DataSource, paths: Sequence[Path]) -> None:
        self._dataset = source.dataset(source.open(paths))
        self.paths, self.locate = [file.path for file in self._dataset.files], self._dataset.locate

    def batches(self, config: Config, trained: Mapping[str, Any]) -> Iterator[Any]:
        count = len(self._dataset.scored)
        self._dataset.warn_if_unlike(trained, np.arange(count))
        for spec in progress(_sampler(config, count), label="predicting", unit="batch"):
            yield None if spec.is_filler else self._dataset.batch(spec.events)


def _sampler(config: Config, events: int) -> EvalSampler:
    size = config.data.test_batch_size or config.data.batch_size
    return EvalSampler(np.arange(events), size, *ranks.rank_and_world_size())
