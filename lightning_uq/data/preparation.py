"""`prepare`: converts data files of any format to one event store."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lightning_uq.data.event import Event
from lightning_uq.data.event_files import Events, Location, find_files
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.data.loading.splits import folder_roles
from lightning_uq.data.readers.base import Notes
from lightning_uq.data.readers.containers import add_file_to_errors, check_replaceable
from lightning_uq.data.readers.products import Products
from lightning_uq.data.readers.store import OPTIONAL_TRUTH
from lightning_uq.data.store_writer import write_events
from lightning_uq.errors import InputError
from lightning_uq.runtime.files import sole_writer, stamp_of
from lightning_uq.runtime.progress import progress

_log = logging.getLogger(__name__)


def prepare(
    path: Location | Sequence[Location],
    output: Location,
    *,
    products: Products | None = None,
    transform: Callable[[Event], Event] | None = None,
) -> int:
    """Write every entry of some files to an event store, in order, and return their number.

    An existing `output` is replaced only if it too was made by `prepare`. A `transform`, such as
    a detector's `Response`, changes each event first.
    """
    output = Path(output).expanduser()
    before, paths = stamp_of(output), find_files(path)
    check_replaceable(output, paths, "generator", "prepare")
    events = Events(paths, products)
    if len(set(folder_roles(paths))) > 1:
        _log.warning(
            "These files are split into train, val and test, which one store cannot keep. "
            "Prepare each part by itself, as train.h5 and so on, to keep that split."
        )
    notes: Notes = Counter()
    with sole_writer(output, before):
        checked = _checked_events(events, notes, transform)
        count = write_events(output, checked, provenance={"generator": "prepare"})
    for line in format_notes(notes):
        _log.info(f"Note: {line}.")
    return count


def _checked_events(
    events: Events, notes: Notes, transform: Callable[[Event], Event] | None
) -> Iterator[Event]:
    for index in progress(range(len(events)), label="converting", unit="event"):
        event, (file, entry) = events.read(index, notes), events.locate(index)
        if not index:
            first, expected = events.files[file].path, _labels(event)
        if differing := _labels(event) ^ expected:
            with add_file_to_errors(events.files[file].path, entry):
                raise InputError(
                    f"it differs from {first} in having {', '.join(sorted(differing))}. "
                    "The events of one store have the same labels, so prepare the two apart."
                )
        with add_file_to_errors(events.files[file].path, entry):
            event = transform(event) if transform else event
        yield event


def _labels(event: Event) -> set[str]:
    names = {name for name in ("semantic", "particle") if getattr(event, name) is not None}
    truth = {} if event.particles is None else event.particles.columns()
    return names | truth.keys() - OPTIONAL_TRUTH
