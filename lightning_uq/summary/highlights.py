"""The few events worth looking at: the most confident errors, and the most uncertain."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightning_uq.data.dataset import Picture
from lightning_uq.summary.rows import Rows
from lightning_uq.summary.summariser import plain

_EVENTS_OF_A_KIND = 3
_MOST_VOXELS = 2500


@dataclass(order=True)
class _Candidate:
    score: float
    event: int
    rows: Rows = field(compare=False)
    item: np.ndarray = field(compare=False)


class Highlights:
    """An event's error is the NLL of its wrong answers, and its uncertainty its mean entropy."""

    def __init__(self) -> None:
        self._kept: dict[str, list[_Candidate]] = {"confident_error": [], "uncertain": []}

    def add(self, rows: Rows, item: np.ndarray) -> None:
        """The rows of some whole events, and each one's number within its event."""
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

    def result(self, picture_of: Callable[[int], Picture | None]) -> list[dict[str, Any]]:
        """The content of `displays.json`."""
        return [
            plain({"kind": kind} | _display(each, picture), digits=3)
            for kind, candidates in self._kept.items()
            for each in candidates
            if (picture := picture_of(int(each.event)))
        ]


def _display(candidate: _Candidate, picture: Picture) -> dict[str, Any]:
    rows, voxels = candidate.rows, len(picture.coords)
    shown = np.linspace(0, voxels - 1, min(voxels, _MOST_VOXELS)).round().astype(int)
    owner = picture.item[shown]
    used = np.flatnonzero(np.isin(candidate.item, owner))
    row_of = {item: row for row, item in enumerate(candidate.item[used].tolist())}
    return {
        "file": picture.file,
        "entry": picture.entry,
        "voxels": voxels,
        "coords": picture.coords[shown].T,
        "row": [row_of.get(item, -1) for item in owner.tolist()],
        "label": rows.label[used],
        "predicted": rows.predicted[used],
        "entropy": rows.entropy[used].round(3),
        "probs": rows.probs[used].round(3),
    }
