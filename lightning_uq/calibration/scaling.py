"""Temperature and vector scaling (Guo et al., 2017), fitted a block of rows at a time.

They act on the logarithm of the probabilities, so they suit any method. For one network, scaling
those by a temperature is the same as scaling its logits.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from torch import Tensor

from lightning_uq.calibration.inputs import checked_labels, checked_probs
from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import checked_weights

_BLOCK_ROWS = 2**16
_MAX_TEMPERATURE = 100.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scaling:
    """softmax(slopes × ln p + offsets). Call it on probabilities `[items, classes]`."""

    slopes: tuple[float, ...]
    offsets: tuple[float, ...]

    @property
    def temperature(self) -> float:
        """The inverse of the mean slope."""
        return len(self.slopes) / sum(self.slopes)

    def __call__(self, probs: Any) -> np.ndarray:
        logs = _logs(checked_probs(probs, len(self.slopes)))
        slopes, offsets = logs.new_tensor([self.slopes, self.offsets])
        return (logs * slopes + offsets).softmax(dim=1).numpy()


def fit_temperature(probs: Any, label: Any, *, weight: Any = None) -> Scaling:
    """Fit the temperature, from 0.01 to 100, that minimises the NLL of held-out items.

    If all items are right, the minimum is at 0, so a temperature of 1 is kept, with a warning.

    Args:
        probs: `[items, classes]`. Anything that can be sliced will do, such as an HDF5 dataset.
        label: `[items]`, where −1 is ignored.
        weight: `[items]`, each item's weight in the NLL. Only their ratios matter.
    """
    counts = [
        (len(true), int((logs.argmax(dim=1) != true).sum()))
        for logs, true, _ in _blocks(probs, label, weight)
    ]
    items, mistakes = np.sum([(0, 0), *counts], axis=0)
    if not items:
        raise InputError("there is no labelled item with any weight to fit a temperature on")
    classes = len(probs[0])

    @lru_cache
    def derivative(log_slope: float) -> float:
        """The NLL's derivative by the slope, which grows with the slope."""
        return sum(
            float(((np.exp(log_slope) * logs).softmax(dim=1) * logs * weights).sum())
            - float((logs.gather(1, true[:, None]) * weights).sum())
            for logs, true, weights in _blocks(probs, label, weight)
        )

    limit = np.log(_MAX_TEMPERATURE)
    if not mistakes:
        _log.warning(f"All {items:,} held-out items are right, so no temperature can be fitted.")
        best = 0.0
    elif derivative(-limit) < 0 < derivative(limit):
        best = brentq(derivative, -limit, limit, xtol=1e-8)
    else:
        best = -limit if derivative(-limit) >= 0 else limit
    return Scaling((float(np.exp(best)),) * classes, (0.0,) * classes)


def fit_vector_scaling(
    probs: Any, label: Any, start: Scaling | None = None, *, weight: Any = None
) -> Scaling:
    """Fit a slope and an offset for each class. The arguments are those of `fit_temperature`.

    Each has a Gaussian prior of width 1 about `start`, by default the fitted temperature. That
    hardly matters with many items, and keeps the fit finite for a class that has few or none.
    Against it, weighted items count as their effective number.
    """
    start = start or fit_temperature(probs, label, weight=weight)
    scale = 1.0 if weight is None else _effective_scale(probs, label, weight)
    prior, classes = np.array([*start.slopes, *start.offsets]), len(start.slopes)

    @lru_cache(maxsize=2)
    def objective(*values: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed NLL with the prior, its gradient and its Hessian."""
        at, pull = torch.tensor(values, dtype=torch.float64), np.array(values) - prior
        loss, gradient, hessian = pull @ pull / 2, pull, np.eye(len(pull))
        same_class = torch.eye(classes, dtype=torch.float64).repeat(2, 2)
        for logs, true, given in _blocks(probs, label, weight):
            weights = given * scale
            scaled = (logs * at[:classes] + at[classes:]).log_softmax(dim=1)
            inputs = torch.cat([logs, torch.ones_like(logs)], dim=1)
            expected = inputs * scaled.exp().repeat(1, 2)
            seen = inputs * torch.nn.functional.one_hot(true, classes).repeat(1, 2)
            weighted = (expected * weights).T
            loss -= float((scaled.gather(1, true[:, None]) * weights).sum())
            gradient += ((expected - seen) * weights).sum(dim=0).numpy()
            hessian += (weighted @ inputs * same_class - weighted @ expected).numpy()
        return loss, gradient, hessian

    best = minimize(
        lambda values: objective(*values)[:2],
        prior,
        jac=True,
        hess=lambda values: objective(*values)[2],
        method="trust-exact",
        options={"gtol": 1e-6 * len(label), "maxiter": 50},
    ).x.tolist()
    return Scaling(tuple(best[:classes]), tuple(best[classes:]))


def _effective_scale(probs: Any, label: Any, weight: Any) -> float:
    """The factor that makes the weights add up to the effective number of items."""
    sums = [(float(w.sum()), float(w.square().sum())) for *_, w in _blocks(probs, label, weight)]
    total, squares = np.sum([(0, 0), *sums], axis=0)
    return float(total / squares) if squares else 1.0


def _blocks(probs: Any, label: Any, weight: Any) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the logarithms, labels and weights `[items, 1]` of the items that count."""
    for name, given in (("labels", label), ("weights", weight)):
        if given is not None and len(probs) != len(given):
            raise InputError(f"there are {len(probs):,} rows of probs, but {len(given):,} {name}")
    for first in range(0, len(label), _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        block = checked_probs(probs[rows])
        true = checked_labels(label[rows], block)
        part = None if weight is None else weight[rows]
        weights = checked_weights(part, len(block), lambda row, n=first: f"row {n + row}")  # type: ignore[misc]
        kept = (true >= 0) & (weights > 0)
        yield (
            _logs(block[kept]),
            torch.from_numpy(true[kept]),
            torch.from_numpy(weights[kept, None]),
        )


def _logs(probs: np.ndarray) -> Tensor:
    # The same floor as that of the NLL.
    return torch.from_numpy(probs.clip(min=np.finfo(np.float32).tiny)).log_()
