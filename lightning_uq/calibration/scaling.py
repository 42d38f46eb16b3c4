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


def fit_temperature(probs: Any, label: Any) -> Scaling:
    """Fit the temperature, from 0.01 to 100, that minimises the NLL of held-out items.

    If all items are right, the minimum is at 0, so a temperature of 1 is kept, with a warning.

    Args:
        probs: `[items, classes]`. Anything that can be sliced will do, such as an HDF5 dataset.
        label: `[items]`, where −1 is ignored.
    """
    counts = [
        (len(true), int((logs.argmax(dim=1) != true).sum())) for logs, true in _blocks(probs, label)
    ]
    items, mistakes = np.sum([(0, 0), *counts], axis=0)
    if not items:
        raise InputError("there is no labelled item to fit a temperature on")
    classes = len(probs[0])

    @lru_cache
    def derivative(log_slope: float) -> float:
        """The NLL's derivative by the slope, which grows with the slope."""
        return sum(
            float(((np.exp(log_slope) * logs).softmax(dim=1) * logs).sum())
            - float(logs.gather(1, true[:, None]).sum())
            for logs, true in _blocks(probs, label)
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


def fit_vector_scaling(probs: Any, label: Any, start: Scaling | None = None) -> Scaling:
    """Fit a slope and an offset for each class. The arguments are those of `fit_temperature`.

    Each has a Gaussian prior of width 1 about `start`, by default the fitted temperature. That
    hardly matters with many items, and keeps the fit finite for a class that has few or none.
    """
    start = start or fit_temperature(probs, label)
    prior, classes = np.array([*start.slopes, *start.offsets]), len(start.slopes)

    @lru_cache(maxsize=2)
    def objective(*values: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed NLL with the prior, its gradient and its Hessian."""
        at, pull = torch.tensor(values, dtype=torch.float64), np.array(values) - prior
        loss, gradient, hessian = pull @ pull / 2, pull, np.eye(len(pull))
        same_class = torch.eye(classes, dtype=torch.float64).repeat(2, 2)
        for logs, true in _blocks(probs, label):
            scaled = (logs * at[:classes] + at[classes:]).log_softmax(dim=1)
            inputs = torch.cat([logs, torch.ones_like(logs)], dim=1)
            expected = inputs * scaled.exp().repeat(1, 2)
            seen = inputs * torch.nn.functional.one_hot(true, classes).repeat(1, 2)
            loss -= float(scaled.gather(1, true[:, None]).sum())
            gradient += (expected - seen).sum(dim=0).numpy()
            hessian += (expected.T @ inputs * same_class - expected.T @ expected).numpy()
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


def _blocks(probs: Any, label: Any) -> Iterator[tuple[Tensor, Tensor]]:
    if len(probs) != len(label):
        raise InputError(f"there are {len(probs):,} rows of probs, but {len(label):,} labels")
    for first in range(0, len(label), _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        block = checked_probs(probs[rows])
        true = checked_labels(label[rows], block)
        yield _logs(block[true >= 0]), torch.from_numpy(true[true >= 0])


def _logs(probs: np.ndarray) -> Tensor:
    # The same floor as that of the NLL.
    return torch.from_numpy(probs.clip(min=np.finfo(np.float32).tiny)).log_()
