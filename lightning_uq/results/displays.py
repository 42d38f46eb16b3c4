"""The few events worth looking at: the most confident errors, and the most uncertain."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import numpy as np

from lightning_uq.data.loading.dataset import EventDisplay
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable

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
    """Keeps the events with the largest NLL of wrong answers, and the highest mean entropy."""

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
    shown = np.linspace(0, voxels - 1, min(voxels, _MOST_VOXELS)).round().astype(int)
    owner = picture.item[shown]
    used = np.flatnonzero(np.isin(item, owner))
    row_of = {each: row for row, each in enumerate(item[used].tolist())}
    content = {
        "kind": kind,
        "file": picture.file,
        "entry": picture.entry,
        "voxels": voxels,
        "coords": picture.coords[shown].T,
        "row": [row_of.get(each, -1) for each in owner.tolist()],
        "label": rows.label[used],
        "predicted": rows.predicted[used],
        "entropy": rows.entropy[used].round(3),
        "probs": rows.probs[used].round(3),
    }
    return to_jsonable(content | {name: values[used] for name, values in more.items()}, digits=3)
