"""The dataset of a task on LArTPC events, read from the input cache."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_uq.data.event import EVENT_IDS, UNKNOWN
from lightning_uq.data.event_files import Events, find_files, sample_path
from lightning_uq.data.inputs.converter import Converter, differences, profile
from lightning_uq.data.inputs.graphs.converter import GraphConverter
from lightning_uq.data.inputs.relabelling import LeaveOutClasses, OodLabels
from lightning_uq.data.loading.cache import CachedEvents
from lightning_uq.data.loading.dataset import Collate, EventDisplay, ItemDataset
from lightning_uq.data.loading.fingerprint import DataFile, identify
from lightning_uq.data.readers.products import Products
from lightning_uq.data.shifts import Shift

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EventSource:
    """The `DataSource` of a task on events. `sample` names its bundled example events."""

    converter: Converter
    collate: Collate
    left_out: Sequence[int]
    products: Products
    sample: str
    cache: Path
    workers: int | None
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
        return EventDataset(files, converter, self)


class EventDataset(ItemDataset):
    def __init__(
        self, files: Sequence[DataFile], converter: Converter, source: EventSource
    ) -> None:
        super().__init__(files)
        self._converter, self._source, self.identity = converter, source, converter.identity
        self._cached = CachedEvents(files, converter, source.cache, source.workers)
        self._stats, self.notes = self._cached.stats, self._cached.notes
        self.scored, self.event_hashes = self._stats["scored"], self._stats["image"]
        self._shift = Shift()
        self._subset: np.ndarray | None = None

    def batch(self, events: Sequence[int], augment_seeds: Sequence[int] | None = None) -> Any:
        rows = events if self._subset is None else self._subset.searchsorted(events).tolist()
        return self._source.collate([self._cached[row] for row in rows], events, augment_seeds)

    def profile(self, events: np.ndarray) -> dict[str, Any]:
        return profile(self._stats[events], self._converter.input_properties)

    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        for sentence in self.differences(trained, events):
            _log.warning(sentence)

    def event_ids(self, events: np.ndarray) -> dict[str, np.ndarray]:
        present = [name for name in EVENT_IDS if (self._stats[name] != UNKNOWN).any()]
        return {name: self._stats[name][events] for name in present}

    def differences(self, trained: Mapping[str, Any], events: np.ndarray) -> list[str]:
        parts = np.split(self._stats[events], events.searchsorted(self._starts[1:-1]))
        stats = {file.path: part for file, part in zip(self.files, parts, strict=True)}
        return differences(trained, stats, self._converter.input_properties)

    def event_display(self, event: int) -> EventDisplay:
        file, entry = (int(each[0]) for each in self.locate(np.array([event])))
        reader = self.files[file].reader
        image = self._shift(reader[entry])
        reader.close()
        items = self._converter.voxel_items(image)
        return EventDisplay(reader.path.name, entry, image.coords, items)

    def shifted(self, shift: Shift, events: np.ndarray, cache: Path | None = None) -> Self:
        file, entry = self.locate(events)
        entries = [entry[file == number].tolist() for number in range(len(self.files))]
        other, source = copy(self), self._source
        other._shift, other._subset, other.scored = shift, events, np.zeros_like(self.scored)
        other._cached = CachedEvents(
            self.files, self._converter, cache or source.cache, source.workers, entries, shift
        )
        other.scored[events] = other._cached.stats["scored"]
        return other
