"""The wrong answers that were given with the highest confidence, and the ids of their items."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_uq.results.item_arrays import ItemArrays

# The columns that name an item, in the order in which they are shown.
IDS = (
    *("run", "subrun", "spill", "event_id", "particle_id"),
    *("file", "entry", "event", "particle", "item"),
)
LISTED_MISTAKES = 10

Mistake = dict[str, Any]


class Mistakes:
    """Keeps the `count` most confident mistakes. Of equals, the least likely truth comes first."""

    def __init__(self, classes: Sequence[str], count: int = LISTED_MISTAKES) -> None:
        self._classes, self._count = list(classes), count
        self._kept: list[Mistake] = []

    def add(
        self,
        rows: ItemArrays,
        columns: Mapping[str, np.ndarray],
        variables: Sequence[str] = (),
        place: Callable[[int], str] | None = None,
    ) -> None:
        """Add items. Of their `columns`, the ids and `variables` are kept. `place` names a row."""
        wrong = np.flatnonzero((rows.label >= 0) & (rows.weights > 0) & ~rows.is_right)
        if len(self._kept) == self._count > 0:
            wrong = wrong[rows.confidence[wrong] >= self._kept[-1]["confidence"]]
        of_truth = rows.probs[wrong, rows.label[wrong]]
        ids = [name for name in IDS if name in columns]
        for row in wrong[np.lexsort((of_truth, -rows.confidence[wrong]))[: self._count]].tolist():
            found = {name: _plain(columns[name][row]) for name in ids}
            found |= {"place": place(row)} if place else {}
            found |= {
                "label": self._classes[rows.label[row]],
                "predicted": self._classes[rows.predicted[row]],
                "confidence": float(rows.confidence[row]),
                "label_probability": float(rows.probs[row, rows.label[row]]),
            }
            found |= {} if rows.weight is None else {"weight": float(rows.weight[row])}
            found |= {name: _plain(columns[name][row]) for name in variables if name not in found}
            self._kept.append(found)
        self._kept.sort(key=lambda each: (-each["confidence"], each["label_probability"]))
        del self._kept[self._count :]

    def result(self) -> list[Mistake]:
        return list(self._kept)


def with_file_names(mistakes: Sequence[Mistake], files: Sequence[Any]) -> list[Mistake]:
    """Replace each mistake's `file`, an index, by that file's path, if the paths are known."""
    return [
        each | {"file": str(files[each["file"]])} if each.get("file") in range(len(files)) else each
        for each in mistakes
    ]


def _plain(value: np.generic) -> Any:
    found = value.item()
    if isinstance(found, bytes):
        return found.decode(errors="replace")
    return None if isinstance(found, float) and not math.isfinite(found) else found
