"""What each cut on the entropy keeps, and the loosest cut that is shown to reach an accuracy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv

from lightning_uq.metrics.weights import as_counts
from lightning_uq.results.item_arrays import ItemArrays

SMALLEST_ENTROPY = 1e-6
# The chance that a chosen cut reaches its target on new events is at least this.
CONFIDENCE = 0.9

# Trying every cut gives luck many chances, so each must pass a stricter bound than `CONFIDENCE`.
_BOUND = 0.975
_CUTS = 400
# Past this many, events are counted in groups, which are as independent as events are.
_GROUPS = 1021


class EntropyCuts:
    """Sums the weights of the items and right answers that each of many cuts keeps, by event."""

    def __init__(self, classes: int) -> None:
        self._cuts = np.geomspace(SMALLEST_ENTROPY, np.log(classes), _CUTS)
        self._counts = np.zeros((2, _GROUPS, _CUTS))
        self._squared_weights = np.zeros(_CUTS)

    def add(self, rows: ItemArrays) -> None:
        cut = self._cuts[:-1].searchsorted(rows.entropy)
        np.add.at(
            self._counts, (rows.is_right.astype(int), rows.event % _GROUPS, cut), rows.weights
        )
        self._squared_weights += np.bincount(cut, np.square(rows.weights), _CUTS)

    def result(self) -> dict[str, np.ndarray]:
        wrong, right = self._counts[:, self._counts.any(axis=(0, 2))].cumsum(axis=2)
        kept = wrong + right
        total = kept.sum(axis=0)
        rate, share = _ratio(wrong.sum(axis=0), total), _ratio(total, total[-1])
        variance = np.square(wrong - rate * kept).sum(axis=0)
        binomial = total * rate * (1 - rate)
        # A strict cut keeps too few mistakes to show how they cluster, so looser ones speak for it.
        design_effect = np.maximum.accumulate(_ratio(variance, binomial)[::-1])[::-1]
        # At worst, and where there is no mistake to tell, an event's items all go together.
        # At best they are independent, and only their weights lower their effective number.
        smallest = np.where(total > 0, _ratio(self._squared_weights.cumsum(), total), 1)
        largest = _ratio(np.square(kept).sum(axis=0), total).clip(min=smallest)
        design_effect = np.where(design_effect > 0, design_effect, largest).clip(smallest, largest)
        kept_variance = np.square(kept - share * kept[:, -1:]).sum(axis=0)
        return {
            "entropy": self._cuts,
            "kept": as_counts(total),
            "right": as_counts(right.sum(axis=0)),
            "effective_items": total / design_effect,
            "kept_error": _ratio(np.sqrt(kept_variance), total[-1]),
        }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top / bottom, or 0 where there is nothing to divide by."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0)


@dataclass(frozen=True)
class CutResults:
    """For each cut: the share that it keeps, their accuracy, and the errors of both.

    Attributes:
        effective_items: How many independent items would give the accuracy as precisely.
    """

    kept: np.ndarray
    kept_error: np.ndarray
    accuracy: np.ndarray
    effective_items: np.ndarray

    @classmethod
    def read(cls, cuts: Mapping[str, Any], events: int) -> Self:
        """From `EntropyCuts.result`. Without its errors, as in early runs, only `events` count."""
        kept, right = np.array(cuts["kept"]), np.array(cuts["right"])
        share = _ratio(kept, kept[-1])
        return cls(
            share,
            np.array(cuts.get("kept_error", np.sqrt(share * (1 - share) / max(events, 1))), float),
            np.where(kept > 0, _ratio(right, kept), math.nan),
            np.array(cuts.get("effective_items", np.minimum(kept, share * events)), float),
        )

    def loosest_reaching(self, target: float) -> int | None:
        """The last cut whose accuracy has a Clopper-Pearson lower bound of at least `target`."""
        right = self.accuracy * self.effective_items
        bound = betaincinv(right, self.effective_items - right + 1, 1 - _BOUND)
        reached = np.flatnonzero(bound >= target)
        return int(reached[-1]) if len(reached) else None

    def accuracy_interval(self, cut: int) -> tuple[float, float]:
        """Wilson's 68% interval, which has a width even if no mistake is kept."""
        accuracy, items = self.accuracy[cut], self.effective_items[cut]
        if not items:
            return math.nan, math.nan
        centre = (accuracy * items + 0.5) / (items + 1)
        reach = math.sqrt(accuracy * (1 - accuracy) * items + 0.25) / (items + 1)
        return float(centre - reach), float(centre + reach)
