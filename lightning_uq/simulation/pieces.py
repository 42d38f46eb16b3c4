"""Saves simulated events in pieces as they come, so that a stopped `simulate` can go on."""

import logging
import shutil
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

from lightning_uq import __version__
from lightning_uq.data import Event, open_events, write_events
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.errors import InputError
from lightning_uq.runtime.files.failed_writes import WriteError
from lightning_uq.runtime.progress import progress

# A piece ends after this time, or this share of the time so far. That keeps the pieces few.
_PIECE_SECONDS = 2.0
_PIECE_SHARE = 0.02

_log = logging.getLogger(__name__)


def write_resumably(
    output: Path,
    count: int,
    make: Callable[[range], Generator[Event, None, None]],
    provenance: Mapping[str, str | int],
) -> None:
    """Write a store of `count` events, reusing those that a stopped call has saved.

    Args:
        output: The store. The caller is its sole writer.
        count: The number of events.
        make: Yields the events with the given numbers.
        provenance: All that determines the events besides their numbers.
    """
    home = output.with_name(f".partial-{output.name[:100]}")
    folder = home / digest_of([output.name, dict(provenance), __version__])
    try:
        pieces, saved = _saved_pieces(folder)
        if saved:
            _log.info(f"Resuming {output} after {min(saved, count):,} events.")
        label = f"simulating {provenance['generator']}"
        with (
            closing(make(range(saved, count))) as made,
            progress(made, label=label, unit="event", total=count, done=saved) as bar,
        ):
            events, began = iter(bar), time.monotonic()
            while saved < count:
                seconds = max(_PIECE_SECONDS, _PIECE_SHARE * (time.monotonic() - began))
                pieces.append(folder / f"{saved}.h5")
                saved += write_events(pieces[-1], _for_a_time(events, seconds))
        joined = islice(chain.from_iterable(map(open_events, pieces)), count)
        with_bar = progress(joined, label="writing", unit="event", total=count)
        write_events(output, with_bar, provenance=provenance)
        shutil.rmtree(home, ignore_errors=True)
    except WriteError as error:
        raise WriteError.of(output, error) from error
    finally:
        with suppress(OSError):
            folder.rmdir()
            home.rmdir()


def _saved_pieces(folder: Path) -> tuple[list[Path], int]:
    """Return the pieces up to the first that is missing or damaged, and their number of events."""
    pieces, saved = [], 0
    # Every event is read, since a machine that crashed may not have written all of a file.
    with suppress(InputError):
        while (path := folder / f"{saved}.h5").exists():
            if not (events := sum(1 for _ in open_events(path))):
                break
            pieces.append(path)
            saved += events
    return pieces, saved


def _for_a_time(events: Iterable[Event], seconds: float) -> Iterator[Event]:
    deadline = time.monotonic() + seconds
    for event in events:
        yield event
        if time.monotonic() >= deadline:
            return
