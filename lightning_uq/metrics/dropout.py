"""The dropout significance of Dong ("Using Dropout to Capture Uncertainty", 2021).

The functions take NumPy arrays or tensors whose first axis is the pass, and return NumPy arrays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from lightning_uq.errors import InputError
from lightning_uq.metrics.base import SUM_TOLERANCE
from lightning_uq.metrics.weights import checked_weights, weighted_mean

CENTRES = ("median", "mean", "mode")


@dataclass(frozen=True)
class Interval:
    """A centre, and the quantiles that end its band: at 1σ, those of 15.9% and 84.1%."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Significance:
    """For each item, `z` in standard deviations, and the share of passes `observed` to succeed."""

    z: np.ndarray
    observed: np.ndarray

    @property
    def calculated(self) -> np.ndarray:
        """Φ(z): the share that would succeed if the passes were Gaussian."""
        return ndtr(self.z)

    def closure(self, weight: Any = None) -> dict[str, float]:
        """The means over items, and the mean and standard deviation of calculated − observed.

        `undecided` is the share of items on which 5% to 95% of the passes succeed. The others
        close trivially, so `undecided_width` is the width without them. Each item may have a
        `weight`.
        """
        weight = checked_weights(weight, len(self.z))
        residual = self.calculated - self.observed
        undecided = (self.observed >= 0.05) & (self.observed <= 0.95)
        of_undecided = weight * undecided
        has_width = np.count_nonzero(of_undecided) > 1
        return {
            "calculated": weighted_mean(self.calculated, weight),
            "observed": weighted_mean(self.observed, weight),
            "residual_mean": weighted_mean(residual, weight),
            "residual_width": _width(residual, weight),
            "undecided": weighted_mean(undecided, weight),
            "undecided_width": _width(residual[undecided], weight[undecided])
            if has_width
            else np.nan,
        }


def _width(values: np.ndarray, weight: np.ndarray) -> float:
    return float(np.sqrt(weighted_mean(np.square(values - weighted_mean(values, weight)), weight)))


def interval(values: Any, centre: str = "median", *, sigmas: float = 1) -> Interval:
    """The centre and band of values `[passes, …]`, which holds 68% of them, or 95% at 2 `sigmas`.

    `mode` is the half-sample mode, which estimates the most probable value (MAP).

    Example:
        >>> found = interval(np.arange(101.0))
        >>> [round(float(value), 2) for value in (found.low, found.centre, found.high)]
        [15.87, 50.0, 84.13]
    """
    if centre not in CENTRES:
        raise InputError(f"centre must be one of {', '.join(CENTRES)}, not {centre!r}")
    if not sigmas > 0:
        raise InputError(f"sigmas must be above 0, not {sigmas!r}")
    values = as_array(values)
    if not values.ndim or len(values) < 2 or not np.isfinite(values).all():
        raise InputError("an interval needs two or more passes, and finite values")
    ordered = np.sort(np.ascontiguousarray(np.moveaxis(values, 0, -1)))
    low, middle, high = np.quantile(ordered, ndtr([-sigmas, 0, sigmas]), axis=-1)
    if centre == "mean":
        # The mean of equal values can differ from them by a rounding error.
        middle = ordered.mean(axis=-1).clip(ordered[..., 0], ordered[..., -1])
    return Interval(_mode(ordered) if centre == "mode" else middle, low, high)


def significance(samples: Any, label: Any = None, centre: str = "median") -> Significance:
    """How far a class's probability lies above that of its best rival, over the passes.

    Args:
        samples: Probabilities `[passes, items, classes]`.
        label: `[items]`, the true classes, as published. Without them, each item's most probable
            class is taken, and the result says how stable the answer is, not whether it is right.
        centre: `median`, `mean` or `mode`.

    Example:
        >>> samples = np.array([[[0.9, 0.1]], [[0.7, 0.3]], [[0.4, 0.6]]])
        >>> found = significance(samples, [0])  # 0.4 / (√2 × 0.3 × 0.6827)
        >>> round(float(found.z[0]), 3), round(float(found.observed[0]), 3)
        (1.381, 0.667)
    """
    samples = as_samples(samples)
    label = samples.mean(axis=0).argmax(axis=1) if label is None else np.asarray(_on_cpu(label))
    if label.shape != samples.shape[1:2] or not np.isin(label, range(samples.shape[2])).all():
        raise InputError(
            f"label must be {samples.shape[1]} classes from 0 to {samples.shape[2] - 1}. "
            "Leave out the items that have none."
        )
    own = samples[:, np.arange(len(label)), label.astype(int)]
    rival = np.zeros_like(own)
    for other in range(samples.shape[2]):
        np.maximum(rival, samples[..., other], out=rival, where=label != other)
    ours, theirs = interval(own, centre), interval(rival, centre)
    gap = ours.centre - theirs.centre
    # Each distribution gives the side of its interval that faces the other.
    width = np.where(
        gap > 0,
        np.hypot(ours.centre - ours.low, theirs.high - theirs.centre),
        np.hypot(ours.high - ours.centre, theirs.centre - theirs.low),
    )
    return Significance(in_widths(gap, width), ((own > rival) + (own == rival) / 2).mean(axis=0))


def in_widths(gap: np.ndarray, width: np.ndarray) -> np.ndarray:
    """gap / width, where 0 / 0 is 0 and any other gap over a width of 0 is infinite."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(gap == 0, 0, gap / width)


def as_array(values: Any) -> np.ndarray:
    return np.asarray(_on_cpu(values), np.float64)


def as_samples(samples: Any) -> np.ndarray:
    samples = as_array(samples)
    if samples.ndim != 3 or samples.shape[2] < 2:
        raise InputError(f"samples must be [passes, items, classes], not {list(samples.shape)}")
    sums = samples @ np.ones(samples.shape[2])
    if not ((samples >= 0).all() and (np.abs(sums - 1) <= SUM_TOLERANCE).all()):
        raise InputError("probabilities are 0 or more and add up to 1. Apply softmax to logits.")
    return samples


def _on_cpu(values: Any) -> Any:
    return values.detach().cpu().double() if isinstance(values, torch.Tensor) else values


def _mode(ordered: np.ndarray) -> np.ndarray:
    """Keep the narrowest half of the values, until two are left (Bickel and Frühwirth, 2006)."""
    while (count := ordered.shape[-1]) > 2:
        half = (count + 1) // 2
        widths = ordered[..., half - 1 :] - ordered[..., : count - half + 1]
        first = widths.argmin(axis=-1, keepdims=True)
        ordered = np.take_along_axis(ordered, first + np.arange(half), axis=-1)
    return ordered.mean(axis=-1)
