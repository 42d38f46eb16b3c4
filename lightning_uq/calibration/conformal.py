"""Split conformal prediction sets, with the event as the unit that is exchangeable.

The threshold is that of conformal risk control (Angelopoulos et al., 2022), where an event's loss
is the share of its items that their sets miss. With one item an event, that is the usual quantile.
With weights, each event's loss is weighted, and the new event is taken to weigh as much as the
heaviest one (Tibshirani et al., 2019).
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_uq.calibration.inputs import checked_events, checked_labels, checked_probs
from lightning_uq.errors import InputError
from lightning_uq.metrics.dropout import as_array
from lightning_uq.metrics.weights import checked_weights

SCORES = ("lac", "aps")

# A random part of an event has the same expected loss, so the guarantee holds with less memory.
_MAX_ITEMS_PER_CLASS = 256
_ROUNDING, _DECIMALS = 1e-9, 5

_log = logging.getLogger(__name__)


def class_scores(probs: np.ndarray, score: str, noise: np.ndarray) -> np.ndarray:
    """Return scores `[items, classes]`. A set holds each class that scores up to a threshold."""
    if score == "lac":
        return 1 - probs
    order = np.argsort(-probs, axis=1, kind="stable")
    above = np.take_along_axis(probs, order, axis=1).cumsum(axis=1)
    return np.take_along_axis(above, order.argsort(axis=1), axis=1) - noise[:, None] * probs


def events_needed(level: float) -> int:
    return math.ceil(level / (1 - level) - _ROUNDING)


@dataclass(frozen=True)
class PredictionSets:
    """Maps probabilities `[items, classes]` to booleans that say which classes are in each set.

    Attributes:
        score: `lac` or `aps`.
        thresholds: One for each class. None, from too few events, puts the class in every set.
    """

    score: str
    thresholds: tuple[float | None, ...]

    def __call__(self, probs: Any, noise: Any = None) -> np.ndarray:
        """APS takes a uniform random number for each item as `noise`, or else draws seeded ones."""
        probs = checked_probs(probs, len(self.thresholds))
        limits = np.array([math.inf if each is None else each for each in self.thresholds])
        return class_scores(probs, self.score, _noise(noise, len(probs), stream=1)) <= limits


class Calibrator:
    """Collects the scores of the true classes. An event's items must all come in one call."""

    def __init__(self, classes: int) -> None:
        self._classes, self._parts = classes, [np.zeros((0, 3 + len(SCORES)))]
        self.events = 0
        # The largest weight of an event in each class, and last in all.
        self._heaviest = np.zeros(classes + 1)

    def add(
        self,
        probs: np.ndarray,
        label: np.ndarray,
        event: np.ndarray,
        noise: np.ndarray,
        weight: np.ndarray | None = None,
    ) -> None:
        weight = checked_weights(weight, len(label))
        counted = (label >= 0) & (weight > 0)
        probs, event, noise, label, weight = (
            each[counted] for each in (probs, event, noise, label, weight)
        )
        _, event, in_event = np.unique(event, return_inverse=True, return_counts=True)
        _, group, in_group = np.unique(
            event * self._classes + label, return_inverse=True, return_counts=True
        )
        shuffled = np.lexsort((np.random.default_rng(len(label)).random(len(label)), group))
        place = np.arange(len(label)) - np.repeat(in_group.cumsum() - in_group, in_group)
        kept = shuffled[place < _MAX_ITEMS_PER_CLASS]
        # An event has its items' mean weight in all, and again in each class that it has.
        self.events += len(in_event)
        np.maximum.at(self._heaviest, label, (np.bincount(group, weight) / in_group)[group])
        self._heaviest[-1] = (np.bincount(event, weight) / in_event).max(initial=self._heaviest[-1])
        of_class = weight[kept] / in_group[group[kept]].clip(max=_MAX_ITEMS_PER_CLASS)
        of_all = of_class * in_group[group[kept]] / in_event[event[kept]]
        true = np.arange(len(kept)), label[kept]
        scores = [class_scores(probs[kept], score, noise[kept])[true] for score in SCORES]
        self._parts.append(np.column_stack([label[kept], of_all, of_class, *scores]))

    @property
    def events_by_weight(self) -> float:
        """The summed weight of the events, in units of the heaviest one's. It limits the level."""
        total = sum(part[:, 1].sum() for part in self._parts)
        return round(float(total / (self._heaviest[-1] or 1)), _DECIMALS)

    def sets(self, level: float, score: str, *, per_class: bool) -> PredictionSets:
        label, of_all, of_class, *scores = np.concatenate(self._parts).T
        values = scores[SCORES.index(score)]
        of_all, of_class = of_all / self._heaviest[-1], of_class / self._heaviest[label.astype(int)]
        if not per_class:
            return PredictionSets(
                score, (conformal_threshold(values, of_all, level),) * self._classes
            )
        rows = (label == each for each in range(self._classes))
        return PredictionSets(
            score, tuple(conformal_threshold(values[r], of_class[r], level) for r in rows)
        )


def fit_conformal(
    probs: Any,
    label: Any,
    *,
    level: float = 0.9,
    score: str = "lac",
    per_class: bool = False,
    event: Any = None,
    noise: Any = None,
    weight: Any = None,
) -> PredictionSets:
    """Fit sets that hold the true class of at least `level` of a new event's items, on average.

    Args:
        probs: `[items, classes]`, of events that neither trained nor chose the model.
        label: `[items]`, where −1 is ignored.
        level: The coverage wanted.
        score: `lac` gives the smallest sets, and `aps` larger ones for harder items.
        per_class: Whether the coverage holds for each true class.
        event: `[items]`, a number that the items of an event share. By default each is alone.
        noise: `[items]`, uniform random numbers for APS. By default, seeded ones.
        weight: `[items]`. The coverage is then that of weighted events, and errs on the high side
            by up to the heaviest event's share of their summed weight.
    """
    if not 0 < level < 1:
        raise InputError(f"level must be a fraction such as 0.9, not {level!r}")
    if score not in SCORES:
        raise InputError(f"score must be {' or '.join(SCORES)}, not {score!r}")
    probs = checked_probs(probs)
    label = checked_labels(label, probs)
    event = checked_events(event, len(label))
    calibrator = Calibrator(probs.shape[1])
    calibrator.add(probs, label, event, _noise(noise, len(label), stream=0), weight)
    sets = calibrator.sets(level, score, per_class=per_class)
    if full := [str(label) for label, each in enumerate(sets.thresholds) if each is None]:
        scope = " with each class" if per_class else ""
        if weight is not None:
            scope += ", counted in units of the heaviest one's weight"
        _log.warning(
            f"Too few events for a level of {level:g}, which needs {events_needed(level)}"
            f"{scope}. Every set holds the classes {', '.join(full)}."
        )
    return sets


def conformal_threshold(scores: np.ndarray, weights: np.ndarray, level: float) -> float | None:
    """Return the lowest score at which the summed event loss + 1 is at most (n + 1)(1 − level)."""
    allowed = (round(weights.sum(), _DECIMALS) + 1) * (1 - level) - 1 + _ROUNDING
    if allowed < 0:
        return None
    order = np.argsort(-scores)
    missed = weights[order].cumsum().searchsorted(allowed, side="right")
    return float(scores[order[min(missed, len(order) - 1)]])


def _noise(given: Any, items: int, stream: int) -> np.ndarray:
    noise = np.random.default_rng(stream).random(items) if given is None else as_array(given)
    if noise.shape != (items,) or not ((noise >= 0) & (noise <= 1)).all():
        raise InputError(f"noise must be {items} numbers from 0 to 1")
    return noise
