"""Every metric on resamples of the events, in one pass: the Poisson bootstrap.

An event's weight in a resample follows from its number alone. So all runs that are tested on the
same events see the same resamples, and their differences can be resampled too.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lightning_uq.results import histograms
from lightning_uq.results.histograms import BINS, Histogram
from lightning_uq.results.item_arrays import ItemArrays

RESAMPLES = 300
# Past this many, events share their weights. Groups of events are as independent as events are.
_GROUPS = 4093
_CELLS = 512
_ENERGY_EDGES = np.logspace(-3, 6, 28)


@cache
def _weights() -> np.ndarray:
    """The first resample is the test set itself. RandomState's stream never changes."""
    drawn = np.random.RandomState(0).poisson(size=(_GROUPS, RESAMPLES))
    return np.column_stack([np.ones(_GROUPS), drawn])


class PoissonBootstrap:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes, count, weights = classes, len(classes), _weights()
        self._entropy = Histogram(_CELLS, weights=weights)
        self._confidence = Histogram(_CELLS, weights=weights)
        self._marginal = Histogram(count, _CELLS, weights=weights)
        self._equal_width = Histogram(BINS, weights=weights)
        # In place of hits and values, its cells hold the sums of NLL and of the Brier score.
        self._confusion = Histogram(count, count, weights=weights)
        self._energy = Histogram(len(_ENERGY_EDGES) - 1, weights=weights)
        self._groups = np.zeros(_GROUPS, bool)

    def add(self, rows: ItemArrays) -> None:
        count, group = len(self._classes), rows.event % _GROUPS
        right, confidence = rows.is_right, rows.confidence
        self._groups[group] = True
        self._entropy.add_ranked(rows.entropy / np.log(count), right, group=group)
        self._confidence.add_ranked(confidence, right, group=group)
        for label, probs in enumerate(rows.probs.T):
            self._marginal.add_ranked(probs.clip(max=1), rows.label == label, label, group)
        bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
        self._equal_width.add(bins, right, confidence, group)
        brier = np.square(rows.probs - np.eye(count)[rows.label]).sum(axis=1)
        self._confusion.add(rows.label * count + rows.predicted, rows.nll, brier, group)
        if rows.energy is not None:
            self._energy.add(
                np.digitize(rows.energy, _ENERGY_EDGES[1:-1]), right, confidence, group
            )

    def deviations(self) -> dict[str, Any]:
        return {
            "independent_groups": int(self._groups.sum()),
            # Cells blur a metric a little, but hardly how it moves from one resample to the next.
            "deviations": {name: value[1:] - value[0] for name, value in self._metrics().items()},
        }

    def result(self) -> dict[str, Any]:
        return self.deviations() | {
            "if_calibrated": self._if_calibrated(),
            "confusion": self._confusion.counts[0].astype(int),
            "energy": self._by_energy(),
        }

    def _metrics(self) -> dict[str, np.ndarray]:
        confusion = self._confusion.counts
        items, hits = confusion.sum(axis=(1, 2)), confusion.diagonal(axis1=1, axis2=2)
        true, predicted = confusion.sum(axis=2), confusion.sum(axis=1)
        by_class = {"recall": hits / true, "iou": hits / (true + predicted - hits)}
        return {
            "accuracy": hits.sum(axis=1) / items,
            "auroc": histograms.auroc(self._entropy),
            "w1": histograms.wasserstein(self._entropy) * np.log(len(self._classes)),
            **self._calibration(lambda each: (each.counts, each.hits - each.sums)),
            "nll": self._confusion.hits.sum(axis=(1, 2)) / items,
            "brier": self._confusion.sums.sum(axis=(1, 2)) / items,
            **{
                f"{kind}_{name}": scores[:, label]
                for kind, scores in by_class.items()
                for label, name in enumerate(self._classes)
            },
        }

    def _calibration(self, tally: Any) -> dict[str, np.ndarray]:
        """`tally` gives a histogram's counts, and its hits less its summed probabilities."""
        return {
            "ace": histograms.adaptive_error(*tally(self._confidence)),
            "ace_marginal": histograms.adaptive_error(*tally(self._marginal)).mean(axis=1),
            "ece": histograms.expected_error(*tally(self._equal_width)),
        }

    def _if_calibrated(self) -> dict[str, float]:
        """The mean errors if each item were right with just its stated probability."""
        rng = np.random.RandomState(0)

        def redraw(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
            counts, sums = histogram.counts[0].astype(int), histogram.sums[0]
            chance = (sums / counts.clip(min=1)).clip(0, 1)
            hits = rng.binomial(counts, chance, (RESAMPLES, *counts.shape))
            return np.broadcast_to(counts, hits.shape), hits - sums

        return {name: errors.mean() for name, errors in self._calibration(redraw).items()}

    def _by_energy(self) -> dict[str, np.ndarray] | None:
        counts = self._energy.counts
        if not counts.any():
            return None
        accuracy = self._energy.hits / counts
        excess = self._energy.sums / counts - accuracy
        result = {"edges": _ENERGY_EDGES, "items": counts[0].astype(int)}
        for name, values in (("accuracy", accuracy), ("overconfidence", excess)):
            spread = np.ma.masked_invalid(values[1:]).std(axis=0).filled(np.nan)
            result |= {name: values[0], f"{name}_error": spread}
        return result
