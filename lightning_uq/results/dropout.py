"""The dropout significance of many items, reduced a chunk of items at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lightning_uq.metrics import working_point
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.dropout import CENTRES, Significance, interval, significance
from lightning_uq.metrics.working_point import EfficiencyBands, binomial_error
from lightning_uq.runtime.settings import at_least, between, choice, validated_field

_FEWER_PASSES = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000)
_MOST_POINTS, _MOST_IN_A_LIST, _BINS = 3000, 100, 10


def _list_field(accepts: Callable[[np.ndarray], Any], wording: str) -> Any:
    return validated_field(
        None,
        lambda values: 0 < len(values) <= _MOST_IN_A_LIST and accepts(np.array(values)).all(),
        f"a list of up to {_MOST_IN_A_LIST} numbers, {wording}",
    )


@dataclass
class DuqConfig:
    passes: int = between(3000, 2, 100_000)
    items: int = between(1000, 1, 1_000_000)
    events: int | None = at_least(None, 1)
    centre: str = choice("median", *CENTRES)
    signal: str | None = None
    fractions: list[float] | None = _list_field(lambda each: each >= 0, "none below 0")
    efficiencies: list[float] | None = _list_field(
        lambda e: (e > 0) & (e < 1), "each between 0 and 1"
    )
    edges: list[float] | None = _list_field(
        lambda edges: np.array([len(edges) > 1, *(np.diff(edges) > 0)]), "two or more, and rising"
    )
    rates: list[float] | None = _list_field(lambda e: (e > 0) & (e < 1), "each between 0 and 1")
    angles: list[float] | None = _list_field(lambda each: abs(each) <= 360, "each from -360 to 360")


@dataclass(frozen=True)
class Selection:
    """The signal class, background fractions, cut for each target efficiency, and bin edges.

    `items` is the number of validation items that chose the cuts.
    """

    signal: int
    fractions: Sequence[float] | None
    cuts: dict[float, float]
    edges: Sequence[float]
    items: int


class SignificanceSummary:
    def __init__(self, classes: Sequence[str], centre: str, selection: Selection | None) -> None:
        self._classes, self._centre, self._selection = classes, centre, selection
        self._metrics, self._counts, self._passes = StandardMetrics(classes), 0, 0
        self._parts: dict[Any, list[np.ndarray]] = defaultdict(list)
        self._bands: dict[float, EfficiencyBands] = {}
        if selection:
            for target, cut in selection.cuts.items():
                self._bands[target] = EfficiencyBands(cut, selection.edges, centre)

    def add(self, samples: np.ndarray, label: np.ndarray, variable: np.ndarray) -> None:
        """Add the probabilities `[passes, items, classes]` of labelled items."""
        self._passes, mean = len(samples), samples.mean(axis=0)
        self._metrics.update(torch.from_numpy(mean), torch.from_numpy(label))
        answers = samples.argmax(axis=2)
        counts = [(answers == each).sum(axis=1) for each in range(len(self._classes))]
        self._counts = self._counts + np.column_stack(counts)
        own = samples[:, np.arange(len(label)), label]
        stable = significance(samples, centre=self._centre)
        self._keep(label=label, predicted=mean.argmax(axis=1), confidence=mean.max(axis=1))
        self._keep(stability=stable.calculated, **vars(interval(own, self._centre)))
        for count in self._pass_counts():
            for centre in CENTRES:
                found = significance(samples[:count], label, centre)
                middle = interval(own[:count], centre).centre
                self._parts[centre, count].append(np.c_[found.z, found.observed, middle])
        if selection := self._selection:
            scores = working_point.discriminant(samples, selection.signal, selection.fractions)
            spread = vars(interval(scores, self._centre))
            self._keep(**{f"discriminant_{name}": values for name, values in spread.items()})
            for target, cut in selection.cuts.items():
                for centre in CENTRES:
                    found = working_point.cut_significance(scores, cut, centre)
                    self._parts["cut", centre, target].append(np.c_[found.z, found.observed])
                is_signal = (label == selection.signal) & np.isfinite(variable)
                self._bands[target].update(scores[:, is_signal], variable[is_signal])

    def result(self) -> dict[str, Any]:
        """The results for the whole sample."""
        metrics, label = self._metrics.compute(), self._column("label")
        counts = interval(self._counts)
        return {
            "passes": self._passes,
            "items": len(label),
            "centre": self._centre,
            **self._significance(self._centre, self._passes).closure(),
            **{name: metrics[name] for name in ("accuracy", "ace", "ece")},
            "stability": self._column("stability").mean(),
            **{f"true_class_{n}": self._column(n).mean() for n in ("centre", "low", "high")},
            "convergence": list(self._convergence()),
            "working_points": list(self._working_points()),
            "class_counts": [
                {"class": name, "true": int((label == n).sum()), "predicted": counts.centre[n]}
                | {"low": counts.low[n], "high": counts.high[n]}
                for n, name in enumerate(self._classes)
            ],
        }

    def drawn(self) -> dict[str, Any]:
        """The points and bins that only the plots need."""
        items = self.items()
        shown = np.unique(np.linspace(0, len(items["z"]) - 1, _MOST_POINTS).astype(int))
        names = [name for name in items if name.startswith(("calculated", "observed"))]
        is_right = items["predicted"] == items["label"]
        return {
            "points": {name: items[name][shown] for name in names},
            "reliability": {
                n: _reliability(items[n], is_right) for n in ("confidence", "stability")
            },
            "bands": {f"{target:g}": bands.compute() for target, bands in self._bands.items()},
        }

    def items(self) -> dict[str, np.ndarray]:
        found = self._significance(self._centre, self._passes)
        columns = {key: self._column(key) for key in self._parts if isinstance(key, str)}
        columns |= {"z": found.z, "calculated": found.calculated, "observed": found.observed}
        for target in self._bands:
            found = self._significance("cut", self._centre, target)
            columns[f"calculated_{target:g}"] = found.calculated
            columns[f"observed_{target:g}"] = found.observed
        return columns

    def _convergence(self) -> Iterator[dict[str, Any]]:
        for centre in CENTRES:
            final = self._column((centre, self._passes))[:, 2]
            for count in self._pass_counts():
                drift = np.sqrt(np.mean(np.square(self._column((centre, count))[:, 2] - final)))
                closure = self._significance(centre, count).closure()
                yield {"centre": centre, "passes": count, **closure, "drift": drift}

    def _working_points(self) -> Iterator[dict[str, Any]]:
        if not (selection := self._selection):
            return
        is_signal = self._column("label") == selection.signal
        for target, cut in selection.cuts.items():
            shares = {}
            for name, end, rows in (
                ("efficiency", "centre", is_signal),
                ("correlated_low", "low", is_signal),
                ("correlated_high", "high", is_signal),
                ("background_efficiency", "centre", ~is_signal),
            ):
                passes_cut = self._column(f"discriminant_{end}")[rows] > cut
                shares[name] = passes_cut.mean() if rows.any() else np.nan
            closures = {c: self._significance("cut", c, target).closure() for c in CENTRES}
            yield (
                {"signal": self._classes[selection.signal], "target": target, "cut": cut}
                | {"validation_items": selection.items, "test_items": is_signal.sum()}
                | shares
                | {"efficiency_error": binomial_error(shares["efficiency"], is_signal.sum())}
                | closures[self._centre]
                | {f"residual_width_{c}": each["residual_width"] for c, each in closures.items()}
            )

    def _pass_counts(self) -> list[int]:
        return [*(count for count in _FEWER_PASSES if count < self._passes), self._passes]

    def _keep(self, **columns: np.ndarray) -> None:
        for name, values in columns.items():
            self._parts[name].append(values)

    def _column(self, key: Any) -> np.ndarray:
        return np.concatenate(self._parts[key])

    def _significance(self, *key: Any) -> Significance:
        return Significance(*self._column(key).T[:2])


def _reliability(stated: np.ndarray, is_right: np.ndarray) -> list[dict[str, float]]:
    """The stated probability and the accuracy in each non-empty bin of equal width."""
    edges = [*np.arange(_BINS) / _BINS, np.inf]
    bins = ((stated >= low) & (stated < high) for low, high in pairwise(edges))
    return [
        {"items": rows.sum(), "stated": stated[rows].mean(), "accuracy": is_right[rows].mean()}
        for rows in bins
        if rows.any()
    ]
