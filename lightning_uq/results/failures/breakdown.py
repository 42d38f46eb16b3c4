"""Accuracy, calibration and coverage for each class, in bins of one or more variables.

Accuracy and coverage are those of the items of a true class. Calibration is that of the items that
are predicted as the class, since among those of a true class even a calibrated model is off.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.metrics.event_errors import mean_error, share_error
from lightning_uq.metrics.weights import SampleSize, effective_events
from lightning_uq.results.failures.bins import ALL, Bin, Binning, Edges, check_columns, find_column
from lightning_uq.results.item_arrays import ItemArrays

EXPLANATION = (
    "Accuracy and coverage are those of the items of each true class. Overconfidence is the mean "
    "confidence less the purity, among the items predicted as the class. A calibrated model has "
    f"none in {ALL}, nor in bins of anything that it sees. In bins of a true quantity it can have "
    "some, if that quantity tells the classes apart. The sets promise no coverage within a bin. "
    "Errors are 68%, by event."
)

_FEWEST_EVENTS = 10
_MOST_CLASSES = 20
# Past this many, events share a row. Groups of events are as independent as events are.
_GROUPS = 4093
_ROWS_AT_A_TIME = 2**18
_FIELDS = [
    *((name, "i1") for name in ("label", "predicted", "scaled_predicted", "is_covered")),
    *((name, "f8") for name in ("weight", "confidence", "scaled_confidence")),
    ("event", "i8"),
]


class Breakdown:
    """Accumulates the rows of `--by`.

    The default bins depend on all the values, so the items wait in `scratch`, an empty file.
    """

    def __init__(self, classes: Sequence[str], by: Mapping[str, Edges], scratch: IO[bytes]) -> None:
        if len(classes) > _MOST_CLASSES:
            raise InputError(f"--by takes up to {_MOST_CLASSES} classes, not {len(classes):,}")
        self._classes, self._scratch = list(classes), scratch
        self._binnings = {name: Binning(name, edges) for name, edges in by.items()}
        self._dtype = np.dtype([*_FIELDS, ("values", "f8", (len(by),))])
        self._names: dict[str, None] = {}
        self._has_sets = self._has_scaled = False

    def add(
        self,
        rows: ItemArrays,
        columns: Mapping[str, np.ndarray],
        sets: np.ndarray | None = None,
        scaled: np.ndarray | None = None,
    ) -> None:
        """Add items, with their variables, and any prediction sets and calibrated probabilities."""
        kept = np.flatnonzero((rows.label >= 0) & (rows.weights > 0))
        items = np.zeros(len(kept), self._dtype)
        for name in ("label", "predicted", "confidence", "event"):
            items[name] = getattr(rows, name)[kept]
        items["weight"], items["values"] = rows.weights[kept], np.nan
        if sets is not None:
            self._has_sets, items["is_covered"] = True, sets[kept, rows.label[kept]]
        if scaled is not None:
            self._has_scaled = True
            items["scaled_predicted"] = scaled[kept].argmax(axis=1)
            items["scaled_confidence"] = scaled[kept].max(axis=1)
        self._names |= dict.fromkeys(columns)
        for place, (name, binning) in enumerate(self._binnings.items()):
            if column := find_column(name, columns):
                values = columns[column][kept]
                items["values"][:, place] = binning.add(column, values, items["weight"])
        self._scratch.write(items.tobytes())

    def check_names(self) -> None:
        """Refuse a name that none of the items so far has had."""
        check_columns(self._binnings, self._names)

    def result(self) -> dict[str, list[dict[str, Any]]]:
        """For each name, a row for each bin and class. `ALL` stands for all bins or classes."""
        self.check_names()
        return {name: list(self._rows(n, name)) for n, name in enumerate(self._binnings)}

    def _rows(self, place: int, name: str) -> Iterator[dict[str, Any]]:
        binning = self._binnings[name]
        bins, classes = [*binning.bins(), Bin(ALL)], [*self._classes, ALL]
        cells = [[_Cell() for _ in classes] for _ in bins]
        self._scratch.seek(0)
        while content := self._scratch.read(_ROWS_AT_A_TIME * self._dtype.itemsize):
            items = np.frombuffer(content, self._dtype)
            index = binning.index(items["values"][:, place])
            for number in [*np.unique(index).tolist(), None]:
                part = items if number is None else items[index == number]
                for label, cell in enumerate(cells[-1 if number is None else number]):
                    cell.add(part, label if label < len(self._classes) else None)
        for each, of_bin in zip(bins, cells, strict=True):
            rows = [
                {"bin": each.name, "low": each.low, "high": each.high, "class": of_class}
                | cell.result(has_sets=self._has_sets, has_scaled=self._has_scaled)
                for of_class, cell in zip(classes, of_bin, strict=True)
            ]
            if rows[-1]["items"]:
                yield from rows
            elif not each.is_optional:
                yield rows[-1] | {"note": "empty"}


class _Cell:
    """One class in one bin. Each of its sums has a row for each group of events."""

    def __init__(self) -> None:
        self._size = SampleSize()
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((4, _GROUPS)))

    def add(self, items: np.ndarray, label: int | None) -> None:
        """Add a bin's items, of which those of `label` count. None stands for every class."""
        for side, answer, value in (
            ("label", "predicted", "is_covered"),
            ("predicted", "predicted", "confidence"),
            ("scaled_predicted", "scaled_predicted", "scaled_confidence"),
        ):
            own = items if label is None else items[items[side] == label]
            weight, group = own["weight"], own["event"] % _GROUPS
            summed = None, weight, weight * (own[answer] == own["label"]), weight * own[value]
            self._sums[side] += [np.bincount(group, each, _GROUPS) for each in summed]
            if side == "label" and len(own):
                self._size.add(weight, own["event"])

    def result(self, *, has_sets: bool, has_scaled: bool) -> dict[str, Any]:
        true, answers = _Sums(self._sums["label"]), _Sums(self._sums["predicted"])
        row: dict[str, Any] = {
            "items": true.items,
            "summed_weight": self._size.summed_weight,
            "effective_events": self._size.effective_events,
            **true.share("accuracy", true.right),
            **(true.share("coverage", true.values) if has_sets else {}),
            "predicted_items": answers.items,
            **answers.share("purity", answers.right),
            "confidence": answers.mean(answers.values),
            **answers.gap("overconfidence"),
        }
        if has_scaled:
            row |= _Sums(self._sums["scaled_predicted"]).gap("scaled_overconfidence")
        notes = [
            f"too few {side}" if sums.items else f"none {side}"
            for side, sums in (("true", true), ("predicted", answers))
            if not sums.is_enough
        ]
        return row | {"note": ", ".join(notes)}


class _Sums:
    """The means that a cell's sums give. With too few events they have no error."""

    def __init__(self, sums: np.ndarray) -> None:
        counts, self._weight, self.right, self.values = sums[:, sums[0] > 0]
        self.items, self._events = int(counts.sum()), float(effective_events(self._weight, counts))
        self.is_enough = round(self._events, 6) >= _FEWEST_EVENTS

    def mean(self, sums: np.ndarray) -> float:
        return float(sums.sum() / self._weight.sum()) if self.items else np.nan

    def share(self, name: str, hits: np.ndarray) -> dict[str, float]:
        error = share_error(hits, self._weight, self._events) if self.is_enough else np.nan
        return {name: self.mean(hits), f"{name}_error": float(error)}

    def gap(self, name: str) -> dict[str, float]:
        """The mean confidence less the share of right answers."""
        gaps, error = self.values - self.right, np.nan
        if self.is_enough:
            # With hardly a mistake the scatter says too little, so the share's floor is added.
            floored = share_error(self.right, self._weight, self._events)
            lacking = floored**2 - mean_error(self.right, self._weight) ** 2
            error = np.sqrt(mean_error(gaps, self._weight) ** 2 + max(lacking, 0))
        return {name: self.mean(gaps), f"{name}_error": float(error)}
