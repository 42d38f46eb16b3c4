"""`predict`: a finished run's answers for new events, streamed from their files to another."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq import ranks
from lightning_uq.data.batches import Draw, InOrder, loader
from lightning_uq.data.converter import convert_event, describe_notes, join_facts, warn_if_unlike
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import check_replaceable, naming
from lightning_uq.data.sources import Events, Location, find_files
from lightning_uq.errors import InputError
from lightning_uq.experiment.crew import on_devices
from lightning_uq.experiment.inference import infer
from lightning_uq.experiment.retesting import retest_config
from lightning_uq.experiment.runs import Run, data_record, load_members
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import parse_overrides
from lightning_uq.prediction import FORMAT, write_predictions
from lightning_uq.progress import progress
from lightning_uq.tasks import TASKS

_log = logging.getLogger(__name__)


def predict(
    run: Run | Location,
    path: Location | Sequence[Location],
    output: Location,
    overrides: Iterable[str] = (),
) -> int:
    """Write a run's predictions for every event of some files, labelled or not.

    Args:
        run: A finished run, or its folder.
        path: A file, folder, glob or list of these.
        output: The predictions file. One that exists is replaced only if it too is one.
        overrides: Test-time settings, as `key=value`.

    Returns:
        The number of rows, one for each item.
    """
    run = run if isinstance(run, Run) else Run(run)
    changes, output = parse_overrides(overrides), Path(output).expanduser()
    if "data.path" in changes:
        raise InputError("name the files to predict after the run, and not as data.path")
    config = retest_config(run, {"data.path": None, "launch.threads": 0} | changes)
    paths = find_files(path)
    check_replaceable(output, paths, "format", FORMAT)
    if output.with_name("run.json").exists():
        raise InputError(f"{output} is inside a run's folder, which stays as it is. Go elsewhere.")
    return on_devices(config, _predict, run, Events(paths, config.data.products), output)


@dataclass
class _Reading:
    """What came of reading some events."""

    events: list[int] = field(default_factory=list)
    facts: list[np.ndarray] = field(default_factory=list)
    notes: Notes = field(default_factory=Counter)
    # A DataLoader would wrap an error in its traceback, so it travels as a value.
    error: InputError | None = None


class _Reader:
    def __init__(self, config: Config, events: Events) -> None:
        self.converter, self._collate = TASKS[config.task].build_inputs(config)
        self._events = events

    def __call__(self, draw: Draw) -> tuple[Any, _Reading]:
        reading, filled = _Reading([] if draw.is_filler else draw.events), {}
        try:
            for index in reading.events:
                event, (file, entry) = (
                    self._events.read(index, reading.notes),
                    self._events.locate(index),
                )
                with naming(self._events.files[file].path, entry):
                    arrays, facts = convert_event(self.converter, event, reading.notes)
                reading.facts.append(facts)
                if len(arrays["label"]):
                    filled[index] = arrays
        except InputError as error:
            return None, _Reading(error=error)
        reading.notes["events have no item, and so no row"] += len(reading.events) - len(filled)
        reading.facts = [join_facts(reading.facts)]
        return self._collate(list(filled.values()), list(filled), None) if filled else None, reading


def _predict(config: Config, run: Run, events: Events, output: Path) -> int:
    reader, seen = _Reader(config, events), _Reading()
    size = config.data.test_batch_size or config.data.batch_size
    draws = InOrder(np.arange(len(events)), size, *ranks.place())

    def batches() -> Iterator[Any]:
        loaded = loader(draws, reader, config.data.num_workers)
        for batch, reading in progress(loaded, label="predicting", unit="batch"):
            if reading.error:
                raise reading.error
            seen.events += reading.events
            seen.facts += reading.facts
            seen.notes.update(reading.notes)
            yield batch

    paths, rows = [file.path for file in events.files], 0
    writing = write_predictions(output, classes=TASKS[config.task].classes, files=paths)
    with writing if ranks.is_first() else nullcontext() as writer:
        for answers in infer(config, load_members(run), batches()):
            assert writer
            writer.append(answers.prediction, **answers.columns(events.locate))
            rows += len(answers.label)
    if readings := ranks.gather(seen):
        facts = join_facts([part for reading in readings for part in reading.facts])
        file, _ = events.locate(np.array([e for reading in readings for e in reading.events], int))
        by_file = {path: facts[file == number] for number, path in enumerate(paths)}
        warn_if_unlike(data_record(run), by_file, reader.converter.traits)
        for line in describe_notes(sum((reading.notes for reading in readings), Counter())):
            _log.info(f"Note: {line}.")
    return ranks.share(rows)
