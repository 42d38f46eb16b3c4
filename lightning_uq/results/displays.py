"""The few events worth looking at: those with the worst mistakes, and the most uncertain."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lightning_uq.data.loading.dataset import EventDisplay
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.runtime.files.hdf5 import open_for_reading

# The keys of a display that depend on the method.
ANSWER_KEYS = ("predicted", "entropy", "probs", "novelty_p")

_ROWS_AT_A_TIME = 2**22
_EVENTS_OF_A_KIND = 3
_MOST_VOXELS = 2500
# Paul Tol's bright set, which colour-blind readers can tell apart.
_CLASS_COLOURS = ("#4477AA", "#EE6677", "#228833", "#CCBB44", "#AA3377", "#66CCEE")
_NO_CLASS_COLOUR = "#BBBBBB"


def class_colours(count: int) -> list[str]:
    """A colour for each class, and last a grey, which the label −1 indexes."""
    return [*islice(cycle(_CLASS_COLOURS), count), _NO_CLASS_COLOUR]


@dataclass(order=True)
class _Candidate:
    score: float
    event: int
    rows: ItemArrays = field(compare=False)
    item: np.ndarray = field(compare=False)


class EventDisplays:
    """Keeps the events with the largest NLL of wrong answers, and the highest mean entropy.

    The first kind keeps its released name, `confident_error`, though its mistakes need not have a
    low entropy.
    """

    def __init__(self) -> None:
        self._kept: dict[str, list[_Candidate]] = {"confident_error": [], "uncertain": []}

    def add(self, rows: ItemArrays, item: np.ndarray) -> None:
        """Add the rows of whole events. `item` is each row's index within its event."""
        events, place = np.unique(rows.event, return_inverse=True)
        scored = rows.label >= 0
        counts = np.bincount(place, scored).clip(min=1)
        scores = {
            "confident_error": np.bincount(place, rows.nll * (scored & ~rows.is_right)),
            "uncertain": np.bincount(place, rows.entropy * scored) / counts,
        }
        for kind, score in scores.items():
            for best in np.argsort(-score, kind="stable")[:_EVENTS_OF_A_KIND]:
                own = place == best
                if score[best] > 0:
                    part = rows.where(own)
                    self._kept[kind].append(_Candidate(score[best], events[best], part, item[own]))
            self._kept[kind] = heapq.nlargest(_EVENTS_OF_A_KIND, self._kept[kind])

    def result(self, picture_of: Callable[[int], EventDisplay | None]) -> list[dict[str, Any]]:
        """The content of `displays.json`."""
        return [
            display_of(kind, each.rows, each.item, picture)
            for kind, candidates in self._kept.items()
            for each in candidates
            if (picture := picture_of(int(each.event)))
        ]


def display_of(
    kind: str, rows: ItemArrays, item: np.ndarray, picture: EventDisplay, **more: np.ndarray
) -> dict[str, Any]:
    """Return what the page draws of one event. `more` has further values for each of its rows."""
    voxels = len(picture.coords)
    shown = _shown_voxels(picture.item)
    owner = picture.item[shown]
    used = np.flatnonzero(np.isin(item, owner))
    row_of = {each: row for row, each in enumerate(item[used].tolist())}
    content = {
        "kind": kind,
        "file": picture.file,
        "entry": picture.entry,
        "voxels": voxels,
        "coords": picture.coords[shown].T,
        "row": np.array([row_of.get(each, -1) for each in owner.tolist()], int),
        "item": item[used],
        "label": rows.label[used],
        "predicted": rows.predicted[used],
        "entropy": rows.entropy[used].round(3),
        "probs": rows.probs[used].round(3),
    }
    return to_jsonable(content | {name: values[used] for name, values in more.items()}, digits=3)


def _shown_voxels(item: np.ndarray) -> np.ndarray:
    """Evenly spaced voxels, and one of every particle, so that a small one's mistake is seen."""
    if len(item) <= _MOST_VOXELS:
        return np.arange(len(item))
    _, firsts = np.unique(item, return_index=True)
    if len(firsts) > _MOST_VOXELS // 2:
        firsts = firsts[:0]
    spaced = np.linspace(0, len(item) - 1, _MOST_VOXELS - len(firsts)).round().astype(int)
    return np.union1d(firsts, spaced)


def answers_for(path: Path, displays: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Read a run's answers on other runs' displays from its `predictions.h5`.

    Returns:
        The `ANSWER_KEYS` for each display, or nothing for an event that the file does not have.
    """
    with open_for_reading(path) as file:
        names, entries = [Path(each).name for each in file["files"].asstr()], file["event"]
        wanted = [each["entry"] for each in displays]
        rows, of_entry = [np.zeros(0, int)], [np.zeros(0, int)]
        for first in range(0, len(entries), _ROWS_AT_A_TIME):
            block = entries[first : first + _ROWS_AT_A_TIME]
            hits = np.flatnonzero(np.isin(block, wanted))
            rows.append(first + hits)
            of_entry.append(block[hits])
        found, entry = np.concatenate(rows), np.concatenate(of_entry)
        return [
            {} if "set" in each else _answers(file, names, found[entry == each["entry"]], each)
            for each in displays
        ]


def _answers(
    file: h5py.File, names: Sequence[str], rows: np.ndarray, display: dict[str, Any]
) -> dict[str, Any]:
    """`rows` are those with the display's entry number, in any of the data files."""
    matches = []
    # The rows of one event are adjacent.
    for span in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else ():
        keys = ("file", "item", "label", *(key for key in ANSWER_KEYS if key in file))
        columns = {key: file[key][span[0] : span[-1] + 1] for key in keys}
        for number in np.unique(columns["file"]):
            own = np.flatnonzero(columns["file"] == number)
            # Earlier releases did not store `item`, so their displays must show every row.
            if "item" in display:
                own = own[np.isin(columns["item"][own], display["item"])]
            is_alike = columns["label"][own].tolist() == display["label"]
            if names[number] == display["file"] and is_alike:
                matches.append({k: columns[k][own] for k in ANSWER_KEYS if k in columns})
    if len(matches) != 1:
        return {}
    (answers,) = matches
    return to_jsonable(answers | {k: answers[k].round(3) for k in ("entropy", "probs")}, digits=3)
