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
from lightning_uq.metrics.event_errors import mean_error, share_error, sums_by_event
from lightning_uq.metrics.weights import (
    SIZE_KEYS,
    as_counts,
    checked_weights,
    effective_events,
    weighted_mean,
)
from lightning_uq.metrics.working_point import EfficiencyBands
from lightning_uq.runtime.settings import at_least, between, choice, validated_field

_FEWER_PASSES = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000)
_MOST_POINTS, _MOST_IN_A_LIST, _BINS = 3000, 100, 10
# An item is stable once its centre stays this near to its final value.
STABLE_WITHIN = 0.01
_TRACED_SHARES = (0.2, 0.5, 0.8, 0.95)
_BANDS = ("centre", "low", "high", "map", "low_2sigma", "high_2sigma")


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

    `scores` are the centres of the validation items that chose the cuts, with their `event` and
    `weight`.
    """

    signal: int
    fractions: Sequence[float] | None
    cuts: dict[float, float]
    edges: Sequence[float]
    scores: np.ndarray
    event: np.ndarray
    weight: np.ndarray | None = None


class SignificanceSummary:
    """Accumulates what `duq` reports. Each `…_error` is from resampling the events."""

    def __init__(self, classes: Sequence[str], centre: str, selection: Selection | None) -> None:
        self._classes, self._centre, self._selection = classes, centre, selection
        self._metrics, self._counts, self._passes = StandardMetrics(classes), 0, 0
        self._parts: dict[Any, list[np.ndarray]] = defaultdict(list)
        self._events: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        self._bands: dict[float, EfficiencyBands] = {}
        if selection:
            for target, cut in selection.cuts.items():
                self._bands[target] = EfficiencyBands(cut, selection.edges, centre)

    def add(
        self,
        samples: np.ndarray,
        label: np.ndarray,
        variable: np.ndarray,
        event: np.ndarray,
        weight: np.ndarray | None = None,
    ) -> None:
        """Add the probabilities `[passes, items, classes]` of labelled items, weighing above 0."""
        weight = np.ones(len(label)) if weight is None else weight
        self._passes, mean = len(samples), samples.mean(axis=0)
        probs, true, weights = map(torch.from_numpy, (mean, label, weight))
        self._metrics.update(probs, true, None, weights, event)
        answers = samples.argmax(axis=2)
        counts = [(answers == each) @ weight for each in range(len(self._classes))]
        self._counts = self._counts + np.column_stack(counts)
        own = samples[:, np.arange(len(label)), label]
        stable = significance(samples, centre=self._centre)
        self._keep(label=label, predicted=mean.argmax(axis=1), confidence=mean.max(axis=1))
        self._keep(stability=stable.calculated, **vars(interval(own, self._centre)))
        wide = interval(own, "mode", sigmas=2)
        self._keep(map=wide.centre, low_2sigma=wide.low, high_2sigma=wide.high)
        self._events.append(event)
        self._weights.append(weight)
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
                self._bands[target].update(
                    scores[:, is_signal], variable[is_signal], event[is_signal], weight[is_signal]
                )

    def result(self) -> dict[str, Any]:
        """The results for the whole sample."""
        metrics, label = self._metrics.compute(), self._column("label")
        counts, found = interval(self._counts), self._significance(self._centre, self._passes)
        event, is_right = self._event, self._column("predicted") == label
        weight = self._weight
        return {
            "passes": self._passes,
            "items": len(label),
            "centre": self._centre,
            "events": len(np.unique(event)),
            **{name: metrics[name] for name in SIZE_KEYS if name in metrics},
            **found.closure(weight),
            "calculated_error": _error(event, weight, found.calculated),
            "observed_error": _error(event, weight, found.observed),
            "residual_mean_error": _error(event, weight, found.calculated - found.observed),
            "accuracy_error": _error(event, weight, is_right),
            **{name: metrics[name] for name in ("accuracy", "ace", "ece")},
            "stability": weighted_mean(self._column("stability"), weight),
            **{f"true_class_{n}": weighted_mean(self._column(n), weight) for n in _BANDS},
            "convergence": list(self._convergence()),
            "working_points": list(self._working_points()),
            "class_counts": [
                {"class": name, "true": as_counts(weight[label == n].sum())}
                | {"predicted": counts.centre[n], "low": counts.low[n], "high": counts.high[n]}
                | {"true_error": weight.sum() * _error(event, weight, label == n)}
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
                n: _reliability(items[n], is_right, self._event, self._weight)
                for n in ("confidence", "stability")
            },
            "bands": {f"{target:g}": bands.compute() for target, bands in self._bands.items()},
            "traces": list(self._traces(items)),
        }

    def items(self) -> dict[str, np.ndarray]:
        found = self._significance(self._centre, self._passes)
        columns = {key: self._column(key) for key in self._parts if isinstance(key, str)}
        columns |= {"z": found.z, "calculated": found.calculated, "observed": found.observed}
        if (self._weight != 1).any():
            columns["weight"] = self._weight
        columns["stable_after"] = self._stable_after(self._centre)
        for target in self._bands:
            found = self._significance("cut", self._centre, target)
            columns[f"calculated_{target:g}"] = found.calculated
            columns[f"observed_{target:g}"] = found.observed
        return columns

    def _convergence(self) -> Iterator[dict[str, Any]]:
        weight = self._weight
        for centre in CENTRES:
            final = self._column((centre, self._passes))[:, 2]
            stable_after = self._stable_after(centre)
            for count in self._pass_counts():
                gaps = self._column((centre, count))[:, 2] - final
                drift = np.sqrt(weighted_mean(np.square(gaps), weight))
                closure = self._significance(centre, count).closure(weight)
                settling = {"drift": drift, "stable": weighted_mean(stable_after <= count, weight)}
                yield {"centre": centre, "passes": count} | closure | settling

    def _by_passes(self, centre: str) -> np.ndarray:
        """`[pass counts, items, 3]`: Z, the observed share and the true class's centre."""
        return np.stack([self._column((centre, count)) for count in self._pass_counts()])

    def _stable_after(self, centre: str) -> np.ndarray:
        """For each item, the count of passes from which its centre stays near its final value."""
        centres = self._by_passes(centre)[..., 2]
        is_near = np.abs(centres - centres[-1]) <= STABLE_WITHIN
        stays_near = np.logical_and.accumulate(is_near[::-1])[::-1]
        return np.array(self._pass_counts())[stays_near.argmax(axis=0)]

    def _traces(self, items: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
        """A few items against the number of passes, from mostly wrong to mostly right."""
        by_passes = {centre: self._by_passes(centre) for centre in CENTRES}
        nearest = (np.abs(items["observed"] - share).argmin() for share in _TRACED_SHARES)
        for row in dict.fromkeys(nearest):
            yield (
                {"row": row, "class": self._classes[items["label"][row]]}
                | {name: items[name][row] for name in _BANDS[1:]}
                | {"passes": self._pass_counts(), "observed": by_passes["mean"][:, row, 1]}
                | {centre: values[:, row, 2] for centre, values in by_passes.items()}
            )

    def _working_points(self) -> Iterator[dict[str, Any]]:
        if not (selection := self._selection):
            return
        is_signal, weight = self._column("label") == selection.signal, self._weight
        chose_cuts = selection.event, checked_weights(selection.weight, len(selection.event))
        for target, cut in selection.cuts.items():
            shares = {}
            for name, end, rows in (
                ("efficiency", "centre", is_signal),
                ("correlated_low", "low", is_signal),
                ("correlated_high", "high", is_signal),
                ("background_efficiency", "centre", ~is_signal),
            ):
                passes_cut = self._column(f"discriminant_{end}")[rows] > cut
                shares[name] = weighted_mean(passes_cut, weight[rows])
                if end == "centre":
                    shares[f"{name}_error"] = _error(self._event[rows], weight[rows], passes_cut)
            closures = {c: self._significance("cut", c, target).closure(weight) for c in CENTRES}
            yield (
                {"signal": self._classes[selection.signal], "target": target, "cut": cut}
                | {"validation_items": len(selection.scores), "test_items": is_signal.sum()}
                | {"test_events": len(np.unique(self._event[is_signal]))}
                | {"target_error": _error(*chose_cuts, selection.scores > cut)}
                | shares
                | closures[self._centre]
                | {f"residual_width_{c}": each["residual_width"] for c, each in closures.items()}
            )

    @property
    def _event(self) -> np.ndarray:
        return np.concatenate(self._events)

    @property
    def _weight(self) -> np.ndarray:
        return np.concatenate(self._weights)

    def _pass_counts(self) -> list[int]:
        return [*(count for count in _FEWER_PASSES if count < self._passes), self._passes]

    def _keep(self, **columns: np.ndarray) -> None:
        for name, values in columns.items():
            self._parts[name].append(values)

    def _column(self, key: Any) -> np.ndarray:
        return np.concatenate(self._parts[key])

    def _significance(self, *key: Any) -> Significance:
        return Significance(*self._column(key).T[:2])


def _error(event: np.ndarray, weight: np.ndarray, values: np.ndarray) -> float:
    """The error of the mean of the items' values, or of the share of them that are true."""
    sums, weights = sums_by_event(event, values * weight), sums_by_event(event, weight)
    if values.dtype == bool:
        return float(share_error(sums, weights, effective_events(weights, sums_by_event(event))))
    return float(mean_error(sums, weights))


def _reliability(
    stated: np.ndarray, is_right: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> list[dict[str, float]]:
    """The stated probability and the accuracy in each non-empty bin of equal width."""
    edges = [*np.arange(_BINS) / _BINS, np.inf]
    bins = ((stated >= low) & (stated < high) for low, high in pairwise(edges))
    return [
        {"items": rows.sum(), "stated": weighted_mean(stated[rows], weight[rows])}
        | {"accuracy": weighted_mean(is_right[rows], weight[rows])}
        | {"accuracy_error": _error(event[rows], weight[rows], is_right[rows])}
        for rows in bins
        if rows.any()
    ]
