"""The curves and histograms of one test set, on axes that all runs share."""

from collections import defaultdict
from typing import Any

import numpy as np

from lightning_uq.metrics import functional
from lightning_uq.metrics.weights import as_counts
from lightning_uq.results.entropy_cuts import SMALLEST_ENTROPY, EntropyCuts
from lightning_uq.results.histograms import Histogram
from lightning_uq.results.item_arrays import ItemArrays

# The entropy of a 90:10 split between two classes. An answer with less is called confident.
_CONFIDENT_ENTROPY = 0.325
# The accuracy that the cut on the entropy is chosen to reach, by default.
TARGET_ACCURACY = 0.99
SHARES = np.linspace(0, 1, 201)

_CELLS = 2**15
_ENTROPY_BINS = 32
_PART_BINS = 36


class Ranking:
    """Right and wrong answers, ordered by entropy and by confidence."""

    def __init__(self) -> None:
        self.entropy, self.confidence, self._nll = Histogram(_CELLS), Histogram(_CELLS), 0.0

    def add(self, rows: ItemArrays) -> None:
        self.entropy.add_ranked(
            rows.entropy / np.log(rows.probs.shape[1]), rows.is_right, rows.weights
        )
        self.confidence.add_ranked(rows.confidence, rows.is_right, rows.weights)
        self._nll += (rows.nll * rows.weights).sum()

    def metrics(self) -> dict[str, float]:
        top, entropy = self.confidence.cells(skip_empty=True), self.entropy.cells(skip_empty=True)
        return {
            "accuracy": float(top.hits.sum() / top.counts.sum()),
            "auroc": float(functional.auroc(entropy.hits, entropy.misses)),
            "ace": float(functional.adaptive_calibration_error(top.counts, top.excess)),
            "nll": float(self._nll / top.counts.sum()),
        }


class Curves:
    """Accumulates the histograms behind the figures, for the test set without resampling."""

    def __init__(self, classes: int) -> None:
        self._ranking, self._cuts = Ranking(), EntropyCuts(classes)
        self._earlier: dict[int, Ranking] = defaultdict(Ranking)
        self._by_class, self._marginal = Histogram(classes, _CELLS), Histogram(classes, _CELLS)
        self._entropy_edges = np.linspace(0, np.log(classes), _ENTROPY_BINS + 1)
        self._entropy, self._categories = Histogram(_ENTROPY_BINS), Histogram(2)
        self._part_edges = np.geomspace(SMALLEST_ENTROPY, np.log(classes), _PART_BINS + 1)
        self._parts = Histogram(_PART_BINS, _PART_BINS)

    def add(self, rows: ItemArrays) -> None:
        right, entropy, weight = rows.is_right, rows.entropy, rows.weights
        self._ranking.add(rows)
        self._cuts.add(rows)
        self._by_class.add_ranked(rows.confidence, right, weight, rows.label)
        for label, probs in enumerate(rows.probs.T):
            self._marginal.add_ranked(probs.clip(max=1), rows.label == label, weight, label)
        self._entropy.add(np.digitize(entropy, self._entropy_edges[1:-1]), right, entropy, weight)
        self._categories.add((entropy >= _CONFIDENT_ENTROPY).astype(int), right, entropy, weight)
        if rows.aleatoric is not None and rows.epistemic is not None:
            x, y = np.digitize([rows.aleatoric, rows.epistemic], self._part_edges[1:-1])
            self._parts.add(x * _PART_BINS + y, right, rows.epistemic, weight)

    def add_earlier(self, rows: ItemArrays) -> None:
        for count, (probs, predicted) in rows.earlier.items():
            self._earlier[count].add(
                ItemArrays(probs, rows.label, predicted, rows.event, weight=rows.weight)
            )

    def result(self) -> dict[str, Any]:
        by_class, parts = self._by_class.cells(skip_empty=True), self._parts.cells()
        ace_by_class = functional.adaptive_calibration_error(by_class.counts, by_class.excess)
        part_counts = {"edges": self._part_edges, "items": as_counts(parts.counts)}
        categories = _right_and_wrong(self._categories)
        return {
            "entropy": {"edges": self._entropy_edges, **_right_and_wrong(self._entropy)},
            **self._along_entropy(),
            "reliability": _reliability(self._ranking.confidence),
            "reliability_marginal": _reliability(self._marginal),
            "ace_by_class": ace_by_class.numpy(),
            "confident_entropy": _CONFIDENT_ENTROPY,
            "categories": {
                f"{certainty}_{outcome}": counts[place]
                for place, certainty in enumerate(("confident", "uncertain"))
                for outcome, counts in categories.items()
            },
            "parts": part_counts if parts.sums.any() else None,
            "earlier": {str(count): each.metrics() for count, each in self._earlier.items()},
            "cuts": self._cuts.result(),
        }

    def _along_entropy(self) -> dict[str, np.ndarray]:
        """The ROC curve and the accuracy-rejection curve, each sampled at `SHARES`."""
        counts = _right_and_wrong(self._ranking.entropy)
        right, wrong = (np.append(0, counts[name].cumsum()) for name in ("right", "wrong"))
        kept = (1 - SHARES) * (right + wrong)[-1]
        roc = np.interp(SHARES * wrong[-1], wrong, right) / right[-1]
        return {
            "roc": roc if wrong[-1] else np.full(len(SHARES), np.nan),
            "rejection": np.interp(kept, right + wrong, right) / kept,
        }


def _right_and_wrong(histogram: Histogram) -> dict[str, np.ndarray]:
    cells = histogram.cells()
    return {"right": as_counts(cells.hits), "wrong": as_counts(cells.misses)}


def _reliability(histogram: Histogram) -> dict[str, np.ndarray]:
    """The mean stated probability and the observed frequency, in bins of equal count."""
    counts, hits, sums = histogram.cells(skip_empty=True)
    bin_size = counts.sum(dim=-1, keepdim=True) / functional.BINS
    return {
        "stated": (functional.equal_count_sums(counts, sums) / bin_size).numpy(),
        "observed": (functional.equal_count_sums(counts, hits) / bin_size).numpy(),
    }
