"""Dong's significance at a working point: a cut on a discriminant, and its efficiency."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.metrics.dropout import Significance, as_array, as_samples, in_widths, interval
from lightning_uq.metrics.event_errors import share_error, sums_by_event
from lightning_uq.metrics.weights import checked_weights, effective_events

_SMALLEST = np.finfo(np.float64).tiny


def discriminant(samples: Any, signal: int, fractions: Sequence[float] | None = None) -> np.ndarray:
    """`[passes, items]`: ln(p_signal / Σ f p), summed over the other classes.

    Args:
        samples: Probabilities `[passes, items, classes]`.
        signal: The class to select.
        fractions: The weight f of each other class, in their order. By default they are equal.

    Example:
        >>> round(float(discriminant([[[0.1, 0.3, 0.6]]], 2, [0.9, 0.1])[0, 0]), 4)  # ln 5
        1.6094
    """
    samples = as_samples(samples)
    weights = background_weights(samples.shape[2], signal, fractions)
    signal_part, background = samples[..., signal], samples @ weights
    return np.log(signal_part.clip(min=_SMALLEST)) - np.log(background.clip(min=_SMALLEST))


def background_weights(classes: int, signal: int, fractions: Sequence[float] | None) -> np.ndarray:
    if signal not in range(classes):
        raise InputError(f"signal must be a class from 0 to {classes - 1}, not {signal!r}")
    weights = np.full(classes - 1, 1 / (classes - 1)) if fractions is None else as_array(fractions)
    if weights.shape != (classes - 1,) or weights.min() < 0 or not abs(weights.sum() - 1) < 0.011:
        raise InputError(
            f"the background fractions must be {classes - 1} numbers that add up to 1, one for "
            f"each class but the signal, not {weights.tolist()}"
        )
    return np.insert(weights, signal, 0)


def cut_for_efficiency(scores: Any, efficiency: float, weight: Any = None) -> float:
    """The cut that the share `efficiency` of the signal's scores `[items]` lie above.

    With a `weight` for each item, it is that share of their summed weight.
    """
    scores = as_array(scores)
    if not 0 < efficiency < 1:
        raise InputError(f"an efficiency is a fraction such as 0.77, not {efficiency!r}")
    if scores.ndim != 1 or not len(scores):
        raise InputError(f"scores must be one for each signal item, not {list(scores.shape)}")
    # With these plotting positions, the efficiency on new items is unbiased.
    if ((weight := checked_weights(weight, len(scores))) == 1).all():
        return float(np.quantile(scores, 1 - efficiency, method="weibull"))
    if not weight.any():
        raise InputError("the signal items' weights are all 0, so they give no cut")
    order = np.flatnonzero(weight)[scores[weight > 0].argsort()]
    weight, typical = weight[order], np.square(weight).sum() / weight.sum()
    positions = (weight.cumsum() + (typical - weight) / 2) / (weight.sum() + typical)
    return float(np.interp(1 - efficiency, positions, scores[order]))


def cut_significance(scores: Any, cut: float, centre: str = "median") -> Significance:
    """How far each item's scores `[passes, items]` lie above a cut. It needs no label."""
    scores = as_array(scores)
    found = interval(scores, centre)
    gap = found.centre - cut
    width = np.abs(found.centre - np.where(gap > 0, found.low, found.high))
    # An item that sits on the cut in all its passes is not above it.
    z = np.where((gap == 0) & (width == 0), -np.inf, in_widths(gap, width))
    return Significance(z, (scores > cut).mean(axis=0))


class EfficiencyBands:
    """The share of items above a cut, in bins of any variable. Items may come in several parts.

    Args:
        cut: The score that an item must exceed.
        edges: The bin edges. A bin includes its lower edge. Items outside all bins are left out.
        centre: `median`, `mean` or `mode`.
    """

    def __init__(self, cut: float, edges: Sequence[float], centre: str = "median") -> None:
        self._cut, self._edges, self._centre = cut, as_array(edges), centre
        if self._edges.ndim != 1 or len(edges) < 2 or not (np.diff(self._edges) > 0).all():
            raise InputError(f"edges must be two or more rising numbers, not {edges}")
        self._sums: Any = 0
        self._by_event: Any = 0
        self._added = 0

    def update(self, scores: Any, variable: Any, event: Any = None, weight: Any = None) -> None:
        """Add the scores `[passes, items]` of signal items, with their `variable` `[items]`.

        `event` `[items]` is a number that the items of one event share, in all parts. Without it,
        each item counts as an event of its own. `weight` `[items]` is how much each counts.
        """
        scores, variable = as_array(scores), as_array(variable)
        if scores.ndim != 2 or variable.shape != scores.shape[1:] or np.isnan(variable).any():
            raise InputError("scores must be [passes, items], with a number for each as variable")
        event = self._added + np.arange(len(variable)) if event is None else as_array(event)
        if event.shape != variable.shape or (event != np.round(event)).any():
            raise InputError("event must be a whole number for each item")
        weight = checked_weights(weight, len(variable))
        self._added += len(variable)
        found = interval(scores, self._centre)
        is_above = np.vstack([found.centre, found.low, found.high, scores]) > self._cut
        bins = np.digitize(variable, self._edges)[:, None] == np.arange(1, len(self._edges))
        weighted = bins * weight[:, None]
        self._sums = self._sums + np.vstack([np.ones_like(variable), variable, is_above]) @ weighted
        counts = np.stack([weighted * is_above[0][:, None], weighted, weighted > 0], axis=1)
        self._by_event = self._by_event + sums_by_event(event.astype(np.int64), counts)

    def compute(self) -> dict[str, np.ndarray]:
        """For each bin, with NaN in an empty one:

        `efficiency` takes each item at its centre, and `efficiency_error` is from resampling the
        events. `correlated_low` and `correlated_high` move all items to the same end of their
        intervals at once. `pass_median`, `pass_low` and `pass_high` are the median and the 68%
        interval of the efficiency of one pass.
        """
        if not np.ndim(self._sums):
            raise InputError("no items have been added")
        above, weights, counts = self._by_event.swapaxes(0, 1)
        items = counts.sum(axis=0)
        means = self._sums[1:] / np.where(items, self._sums[0], 1)
        passes = interval(means[4:])
        names = ("variable", "efficiency", "correlated_low", "correlated_high")
        columns = dict(zip(names, means, strict=False))
        columns |= {"pass_median": passes.centre, "pass_low": passes.low, "pass_high": passes.high}
        columns["efficiency_error"] = share_error(above, weights, effective_events(weights, counts))
        bins = {"low": self._edges[:-1], "high": self._edges[1:], "items": items.astype(int)}
        return bins | {name: np.where(items, each, math.nan) for name, each in columns.items()}
