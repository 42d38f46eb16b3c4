"""Every metric on resamples of the events, in one pass: the Poisson bootstrap.

How often a resample draws an event follows from its number alone. So all runs that are tested on
the same events see the same resamples, and their differences can be resampled too. A weighted event
is drawn as a whole, with its weight.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_uq.metrics import functional
from lightning_uq.metrics.weights import SampleSize, as_counts, effective_events
from lightning_uq.results.calibration_error import CalibrationError, bin_record
from lightning_uq.results.histograms import Histogram
from lightning_uq.results.item_arrays import ItemArrays

RESAMPLES = 300
# Past this many, events share their draws. Groups of events are as independent as events are.
_GROUPS = 4093
_CELLS = 512
_ENERGY_EDGES = np.logspace(-3, 6, 28)


@cache
def _draws() -> np.ndarray:
    """`[groups, 1 + RESAMPLES]`. Column 0 is the test set. RandomState's stream never changes."""
    drawn = np.random.RandomState(0).poisson(size=(_GROUPS, RESAMPLES))
    return np.column_stack([np.ones(_GROUPS), drawn])


class PoissonBootstrap:
    """Accumulates the histograms of every resample, and says how far each metric moves."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes, count, draws = classes, len(classes), _draws()
        self._entropy = Histogram(_CELLS, draws=draws)
        self._confidence = Histogram(_CELLS, draws=draws)
        self._marginal = Histogram(count, _CELLS, draws=draws)
        self._equal_width = Histogram(functional.BINS, draws=draws)
        # In place of hits and values, its cells hold the sums of NLL and of the Brier score.
        self._confusion = Histogram(count, count, draws=draws)
        self._energy = Histogram(len(_ENERGY_EDGES) - 1, draws=draws)
        # The summed weight and the number of the items of each group.
        self._groups, self._size = np.zeros((2, _GROUPS)), SampleSize()
        self._groups_by_energy = np.zeros((len(_ENERGY_EDGES) - 1, _GROUPS), bool)

    def add(self, rows: ItemArrays) -> None:
        count, group = len(self._classes), rows.event % _GROUPS
        right, confidence, weight = rows.is_right, rows.confidence, rows.weights
        self._groups += [np.bincount(group, each, _GROUPS) for each in (weight, None)]
        self._size.add(weight)
        self._entropy.add_ranked(rows.entropy / np.log(count), right, weight, group=group)
        self._confidence.add_ranked(confidence, right, weight, group=group)
        for label, probs in enumerate(rows.probs.T):
            self._marginal.add_ranked(probs.clip(max=1), rows.label == label, weight, label, group)
        bins = functional.equal_width_bin(torch.from_numpy(confidence)).numpy()
        self._equal_width.add(bins, right, confidence, weight, group)
        errors = functional.squared_errors(torch.tensor(rows.probs), torch.tensor(rows.label))
        brier = errors.numpy().sum(axis=1)
        self._confusion.add(rows.label * count + rows.predicted, rows.nll, brier, weight, group)
        if rows.energy is not None:
            bins = np.digitize(rows.energy, _ENERGY_EDGES[1:-1])
            self._energy.add(bins, right, confidence, weight, group)
            self._groups_by_energy[bins, group] = True

    def deviations(self) -> dict[str, Any]:
        """Each metric on each resample, minus its value on the test set."""
        return {
            "calibration_bins": self._calibration_bins(),
            "independent_groups": round(float(effective_events(*self._groups))),
            # Cells blur a metric a little, but hardly how it moves from one resample to the next.
            "deviations": {name: (x[1:] - x[0]).numpy() for name, x in self._metrics().items()},
        }

    def result(self) -> dict[str, Any]:
        resampled = self.deviations()
        bins, confusion = resampled["calibration_bins"], self._confusion.cells().counts[0]
        floors = {name: CalibrationError([each]).floor for name, each in bins.items()}
        # With no mistake, nothing shows how an event's mistakes would go together.
        has_mistakes = (confusion - confusion.diag().diag()).any()
        return resampled | {
            "if_calibrated": floors if has_mistakes else dict.fromkeys(floors, np.nan),
            "confusion": as_counts(confusion),
            "energy": self._by_energy(),
        }

    def _metrics(self) -> dict[str, Tensor]:
        confusion, nll, brier = self._confusion.cells()
        items, entropy = confusion.sum(dim=(1, 2)), self._entropy.cells(skip_empty=True)
        # In every resample, a cell stands at its mean entropy in the test set.
        nats = entropy.sums[0] / entropy.counts[0] * np.log(len(self._classes))
        return {
            "accuracy": confusion.diagonal(dim1=1, dim2=2).sum(dim=1) / items,
            "auroc": functional.auroc(entropy.hits, entropy.misses),
            "w1": functional.wasserstein(nats, entropy.hits, entropy.misses),
            **self._calibration_errors(),
            "nll": nll.sum(dim=(1, 2)) / items,
            "brier": brier.sum(dim=(1, 2)) / items,
            **functional.class_scores(confusion, self._classes),
        }

    def _calibration_errors(self) -> dict[str, Tensor]:
        histograms = self._confidence, self._marginal, self._equal_width
        top, marginal, bins = (each.cells(skip_empty=True) for each in histograms)
        of_each_class = functional.adaptive_calibration_error(marginal.counts, marginal.excess)
        return {
            "ace": functional.adaptive_calibration_error(top.counts, top.excess),
            "ace_marginal": of_each_class.mean(dim=1),
            "ece": functional.calibration_error(bins.counts, bins.excess),
        }

    def _calibration_bins(self) -> dict[str, dict[str, np.ndarray]]:
        binned = {
            "ace": _in_equal_count_bins(self._confidence),
            "ace_marginal": _in_equal_count_bins(self._marginal),
            "ece": self._equal_width.cells(),
        }
        shape = 1 + RESAMPLES, -1, functional.BINS
        # The noise is compared with a binomial one, so the bins must count effective items.
        scale, groups = self._size.scale, np.count_nonzero(self._groups[1])
        # Equal weights must give exactly 0, however they round.
        unevenness = round(float(1 - effective_events(*self._groups) / max(groups, 1)), 9)
        records = {}
        for name, totals in binned.items():
            counts, hits, sums = (scale * each.numpy().reshape(shape) for each in totals)
            records[name] = bin_record(counts, hits, sums, unevenness)
        return records

    def _by_energy(self) -> dict[str, np.ndarray] | None:
        counts, hits, confidences = (each.numpy() for each in self._energy.cells())
        if not counts.any():
            return None
        accuracy = hits / counts
        excess = confidences / counts - accuracy
        result = {"edges": _ENERGY_EDGES, "items": as_counts(counts[0])}
        result["events"] = self._groups_by_energy.sum(axis=1)
        for name, values in (("accuracy", accuracy), ("overconfidence", excess)):
            spread = np.ma.masked_invalid(values[1:]).std(axis=0).filled(np.nan)
            result |= {name: values[0], f"{name}_error": spread}
        return result


def _in_equal_count_bins(histogram: Histogram) -> Sequence[Tensor]:
    """Each resample's totals in the bins of the test set. Moving edges would add false noise."""
    cells = histogram.cells(skip_empty=True)
    counts = cells.counts[:1].expand_as(cells.counts)
    return [functional.equal_count_sums(counts, each) for each in cells]
