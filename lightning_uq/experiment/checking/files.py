"""Streams the files that `check` is given through the network, and keeps only their sums."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from lightning_uq.data.event import Event, image_digest
from lightning_uq.data.event_files import Events
from lightning_uq.data.inputs.converter import concat_stats, differences, format_notes
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import add_file_to_errors
from lightning_uq.detector.transforms import DetectorTransform, has_truth
from lightning_uq.experiment.checking.reducer import Converted, Reducer
from lightning_uq.experiment.checking.reference import Reference
from lightning_uq.experiment.checking.sums import Sums
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.runs import Run, data_record, load_seen_event_hashes
from lightning_uq.runtime.progress import progress

# So many events of a file say whether its inputs are of another kind than the training's.
_PROFILED_EVENTS = 200
_DEPOSITS = "events are simulated deposits, and so went through the run's detector"
_UNCLEAR = (
    "events have truth, but were taken as measured. If they are simulated deposits, set "
    "detector.apply=true"
)
_SEEN = (
    "events trained the run or chose its weights, so their entropy, features and novelty are not "
    "compared"
)


class CheckedFiles:
    """The events of some files. They are data, unless they are clearly simulated deposits.

    Args:
        paths: The files.
        config: The run's, with the user's settings for reading the files.
        detector_keys: The `detector` settings that the user gave. They act on the files.
    """

    def __init__(self, paths: Sequence[Path], config: Config, detector_keys: Sequence[str]) -> None:
        self.events = Events(paths, config.data.products)
        self._is_asked = bool(detector_keys)
        is_untouched = list(detector_keys) == ["detector.apply"] and not config.detector.apply
        self._asked = None if is_untouched else DetectorTransform.of(config.detector)
        self._counts: Notes = Counter()
        self._stats: dict[Path, list[np.ndarray]] = {}

    def first_filled(self) -> Event | None:
        return next((event for event in self.events if len(event)), None)

    def sums(self, run: Run, reducer: Reducer, reference: Reference) -> Sums | None:
        """Read all the events. Return None if none has an item."""
        converted = self._converted(run, reducer, reference)
        rows = reducer.rows(converted, reference.variations.geometry, by_class=False)
        return Sums.of(chain([first], rows)) if (first := next(rows, None)) else None

    def notes(self, run: Run, reducer: Reducer) -> list[str]:
        """Once `sums` is done, say how the events were read, and if their inputs are unusual."""
        stats = {path: concat_stats(rows) for path, rows in self._stats.items()}
        unlike = differences(data_record(run), stats, reducer.source.converter.input_properties)
        return [*unlike, *(f"{line}." for line in format_notes(self._counts))]

    def _converted(self, run: Run, reducer: Reducer, reference: Reference) -> Iterator[Converted]:
        seen, own = (set(each.tolist()) for each in (load_seen_event_hashes(run), reference.hashes))
        nominal = reference.variations.at({})
        for index in progress(range(len(self.events)), label="checking", unit="event"):
            event, (file, entry) = self.events.read(index, self._counts), self.events.locate(index)
            path, digest = self.events.files[file].path, image_digest(event)
            is_new = not digest or digest not in seen
            self._counts[_SEEN] += not is_new
            with add_file_to_errors(path, entry):
                if self._is_asked:
                    event = self._asked(event) if self._asked else event
                elif reference.variations.measures_deposits and digest and not event.is_measured:
                    # A response removes the path lengths, and lights other voxels.
                    if event.path_length is not None or digest in own:
                        event = nominal(event)
                        self._counts[_DEPOSITS] += 1
                    elif has_truth(event):
                        self._counts[_UNCLEAR] += 1
                arrays, stats = reducer.convert(event)
            if len(kept := self._stats.setdefault(path, [])) < _PROFILED_EVENTS:
                kept.append(stats)
            yield event, arrays, is_new
