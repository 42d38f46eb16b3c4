"""The dataset of a task on LArTPC events, read from the input cache."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_uq.data.event import EVENT_IDS, UNKNOWN, Event
from lightning_uq.data.event_files import Events, find_files, sample_path
from lightning_uq.data.inputs.converter import (
    Arrays,
    Converter,
    Transform,
    convert_event,
    differences,
    profile,
)
from lightning_uq.data.inputs.graphs.converter import GraphConverter
from lightning_uq.data.inputs.metadata import ItemMetadata
from lightning_uq.data.inputs.relabelling import LeaveOutClasses, OodLabels
from lightning_uq.data.loading.cache import CachedEvents
from lightning_uq.data.loading.dataset import Collate, EventDisplay, ItemDataset
from lightning_uq.data.loading.fingerprint import DataFile, identify
from lightning_uq.data.readers.products import Products
from lightning_uq.data.shifts import Shift

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EventSource:
    """The `DataSource` of a task on events. `sample` names its bundled example events.

    `detector` is the config's detector response, or None for the ideal one.
    """

    converter: Converter
    collate: Collate
    left_out: Sequence[int]
    products: Products
    sample: str
    cache: Path
    workers: int | None
    detector: Any = None
    example: str = "the bundled Geant4 events, a small demonstration sample that is not PILArNet"

    def find(self, path: Sequence[str] | None) -> list[Path]:
        return find_files(sample_path(self.sample) if path is None else path)

    def open(self, paths: Sequence[Path]) -> list[DataFile]:
        return [identify(file, self.cache) for file in Events(paths, self.products).files]

    def dataset(self, files: Sequence[DataFile], *, ood_labels: bool = False) -> "EventDataset":
        converter = self.converter
        uses_points = isinstance(converter, GraphConverter) and converter.uses_true_ends
        if uses_points and any(file.reader.has_larcv_points for file in files):
            # Graphs and networks that were made of these files without the points are others.
            converter = copy(converter)
            converter.identity = [*converter.identity, "larcv points"]
        if ood_labels or self.left_out:
            converter = (OodLabels if ood_labels else LeaveOutClasses)(converter, self.left_out)
        detector = self.detector
        if detector and not ood_labels:
            detector = detector.for_labelled()
        return EventDataset(files, converter, self, detector)


@dataclass(frozen=True)
class _Chain:
    first: Transform
    second: Transform

    @property
    def identity(self) -> Any:
        return [self.first.identity, self.second.identity]

    def __call__(self, event: Event) -> Event:
        return self.second(self.first(event))


class EventDataset(ItemDataset):
    """The inputs that `converter` makes of each event, after `transform` if there is one."""

    def __init__(
        self,
        files: Sequence[DataFile],
        converter: Converter,
        source: EventSource,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(files)
        self.converter, self.collate, self.transform = converter, source.collate, transform
        self._source = source
        self.identity = (
            [converter.identity, transform.identity] if transform else converter.identity
        )
        self._cached = CachedEvents(files, converter, source.cache, source.workers, None, transform)
        self._stats, self.notes = self._cached.stats, self._cached.notes
        self.scored, self.event_hashes = self._stats["scored"], self._stats["image"]
        self._subset: np.ndarray | None = None

    def batch(self, events: Sequence[int], augment_seeds: Sequence[int] | None = None) -> Any:
        return self.collate([self.arrays(event) for event in events], events, augment_seeds)

    def arrays(self, event: int) -> Arrays:
        return self._cached[
            event if self._subset is None else int(self._subset.searchsorted(event))
        ]

    def read(self, event: int) -> Event:
        """Return an event as its file has it."""
        file, entry = (int(each[0]) for each in self.locate(np.array([event])))
        return self.files[file].reader[entry]

    def convert(self, event: Event, transform: Transform) -> Arrays:
        """Return an event's inputs under another transform, without the cache."""
        return convert_event(self.converter, event, Counter(), transform)[0]

    def profile(self, events: np.ndarray) -> dict[str, Any]:
        return profile(self._stats[events], self.converter.input_properties)

    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        for sentence in self.differences(trained, events):
            _log.warning(sentence)

    def event_ids(self, events: np.ndarray) -> dict[str, np.ndarray]:
        present = [name for name in EVENT_IDS if (self._stats[name] != UNKNOWN).any()]
        return {name: self._stats[name][events] for name in present}

    def metadata_names(self, event: int) -> list[str]:
        return list(ItemMetadata([self.arrays(event)]).columns)

    def differences(self, trained: Mapping[str, Any], events: np.ndarray) -> list[str]:
        parts = np.split(self._stats[events], events.searchsorted(self._starts[1:-1]))
        stats = {file.path: part for file, part in zip(self.files, parts, strict=True)}
        return differences(trained, stats, self.converter.input_properties)

    def event_display(self, event: int) -> EventDisplay:
        file, entry = (int(each[0]) for each in self.locate(np.array([event])))
        reader = self.files[file].reader
        image = self.transform(reader[entry]) if self.transform else reader[entry]
        reader.close()
        items = self.converter.voxel_items(image)
        return EventDisplay(reader.path.name, entry, image.coords, items)

    def shifted(self, shift: Shift, events: np.ndarray, cache: Path | None = None) -> Self:
        both = _Chain(self.transform, shift) if self.transform else shift
        return self.transformed(both, events, cache)

    def count_unscored(self) -> int:
        return int((self._cached.stats["scored"] == 0).sum())

    def transformed(
        self, transform: Transform | None, events: np.ndarray, cache: Path | None = None
    ) -> Self:
        """Return a copy that holds only these sorted events, under `transform` and not its own."""
        file, entry = self.locate(events)
        entries = [entry[file == number].tolist() for number in range(len(self.files))]
        other, source = copy(self), self._source
        other.transform, other._subset, other.scored = transform, events, np.zeros_like(self.scored)
        other._cached = CachedEvents(
            self.files, self.converter, cache or source.cache, source.workers, entries, transform
        )
        other.scored[events] = other._cached.stats["scored"]
        return other
