"""Probabilities for a sample whose class shares (its prior) differ from those of the training.

Everything here assumes that only the shares differ, and that each class looks as it did in the
labelled, held-out sample. That is called label shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_uq.calibration.inputs import checked_probs
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling, fit_vector_scaling
from lightning_uq.errors import InputError
from lightning_uq.metrics.dropout import as_array
from lightning_uq.metrics.event_errors import student_factor
from lightning_uq.metrics.weights import effective_size

# Wide enough for shares that are typed to two decimals.
_SUM_TOLERANCE = 0.021
_TINY = 1e-300
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class ShareEstimate:
    """Estimated class shares, which add up to 1, and their covariance `[classes, classes]`."""

    shares: np.ndarray
    covariance: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Half the 68% interval of each share."""
        return np.sqrt(self.covariance.diagonal())


def checked_shares(shares: Any, classes: Sequence[str] | int, name: str = "shares") -> np.ndarray:
    """Return one share for each class, scaled to add up to exactly 1."""
    count = classes if isinstance(classes, int) else len(classes)
    order = "" if isinstance(classes, int) else f" ({', '.join(classes)})"
    try:
        values = as_array(shares)
    except (TypeError, ValueError):
        values = np.zeros(0)
    is_valid = values.shape == (count,) and (values >= 0).all()
    if not (is_valid and abs(values.sum() - 1) <= _SUM_TOLERANCE):
        raise InputError(
            f"{name} must be {count} numbers of 0 or more that add up to 1, one for each class in "
            f"order{order}, not {shares!s:.200}"
        )
    return values / values.sum()


def correct_to_shares(probs: Any, source: Any, target: Any) -> np.ndarray:
    """Apply Bayes' rule: multiply each probability by target / source, and normalise each row.

    Args:
        probs: `[items, classes]`, calibrated class by class, as by vector scaling.
        source: The class shares at which they are calibrated.
        target: The class shares of the sample that they are wanted for.

    Example:
        >>> correct_to_shares([[0.9, 0.1]], [0.5, 0.5], [0.1, 0.9]).round(6).tolist()
        [[0.5, 0.5]]
    """
    probs = checked_probs(probs)
    classes = probs.shape[1]
    offsets = _log_ratios(checked_shares(source, classes), checked_shares(target, classes))
    return Scaling((1.0,) * classes, tuple(offsets))(probs)


def fit_prior_scaling(held_out: Sample, shares: Any, start: Scaling | None = None) -> Scaling:
    """Fit the vector scaling that is calibrated for a sample with these class shares.

    Bayes' rule alone would magnify any flaw of the calibration where a rare class meets a common
    one. So its result is only the starting point of a fit to the held-out items, weighted to the
    new shares.

    Args:
        held_out: Labelled items that did not train the model, with its probabilities.
        shares: The class shares of the sample that the scaling is for.
        start: A vector scaling that is calibrated at the shares of `held_out`. By default it is
            fitted here.
    """
    source, target = held_out.shares, checked_shares(shares, held_out.probs.shape[1])
    ratios = _log_ratios(source, target)
    start = start or fit_vector_scaling(held_out.probs, held_out.label, weight=held_out.weight)
    by_bayes = Scaling(start.slopes, tuple((np.array(start.offsets) + ratios).tolist()))
    weight = held_out.weight * (target / source.clip(min=_TINY))[held_out.label]
    return fit_vector_scaling(held_out.probs, held_out.label, by_bayes, weight=weight)


def estimate_shares(
    probs: Any, held_out: Sample, *, event: Any = None, weight: Any = None
) -> ShareEstimate:
    """Estimate the class shares of unlabelled items.

    Their mean probabilities are a mixture of those that each true class has in `held_out`, and
    the shares solve that linear system (Lipton et al., 2018). So a miscalibration gives no bias.
    The probabilities are first corrected to the estimate so far, which makes it about as precise
    as maximum likelihood if they are calibrated. The covariance has the noise of both samples,
    with the event as the unit. A class that `held_out` lacks gets a share of 0.

    Args:
        probs: `[items, classes]`, scaled in the same way as those of `held_out`.
        held_out: Labelled items that did not train the model, from `Sample.of`.
        event: `[items]`, a number that the items of an event share. By default each is alone.
        weight: `[items]`. The shares are those of the summed weight.
    """
    classes = held_out.probs.shape[1]
    new = Sample.of(checked_probs(probs, classes), event=event, weight=weight)
    new = new.where(new.weight > 0)
    held_out = held_out.where((held_out.label >= 0) & (held_out.weight > 0))
    for name, each in (("new", new), ("labelled, held-out", held_out)):
        if len(np.unique(each.event)) < 2:
            raise InputError(f"estimating the class shares needs two or more {name} events")
    present = np.flatnonzero(held_out.shares)
    new, held_out = _among(new, present), _among(held_out, present)
    # A share of exactly 0 would rule a class out for good, which no finite sample can show.
    smallest = 0.5 / (effective_size(new.weight) + len(present))
    guess = held_out.shares
    for _ in range(_ROUNDS):
        found = _unfold(new, held_out, guess)
        # Near 0 the estimate is mostly noise, which the next round should not follow.
        guess = np.maximum(found.shares, found.errors).clip(smallest, 1)
    shares, covariance = np.zeros(classes), np.zeros((classes, classes))
    shares[present] = found.shares.clip(min=smallest)
    covariance[np.ix_(present, present)] = found.covariance
    return ShareEstimate(shares / shares.sum(), covariance)


def _unfold(new: Sample, held_out: Sample, guess: np.ndarray) -> ShareEstimate:
    """Solve for the shares, with the probabilities corrected to `guess`. One can be negative."""
    classes, label = len(guess), held_out.label
    ours, theirs = (each.probs * guess / held_out.shares for each in (new, held_out))
    ours, theirs = (each / each.sum(axis=1, keepdims=True) for each in (ours, theirs))
    of_all = new.weight / new.weight.sum()
    of_class = held_out.weight / np.bincount(label, held_out.weight)[label]
    # Row k is the mean probabilities of the true class k.
    response = _sums_by(label, of_class[:, None] * theirs)
    if np.linalg.matrix_rank(response, tol=1e-9) < classes:
        raise InputError(
            "the class shares cannot be estimated, since the model's probabilities do not tell all "
            "its classes apart. Give the shares, or train it further."
        )
    inverse, mean = np.linalg.inv(response), of_all @ ours
    shares = mean @ inverse
    physical = shares.clip(0, 1)
    # How far each event of either sample moves the shares.
    scatter = (physical[label] * of_class)[:, None] * (theirs - response[label])
    moves = [
        _sums_by(new.event, of_all[:, None] * (ours - mean)),
        _sums_by(held_out.event, scatter),
    ]
    covariance = sum(_covariance(each @ inverse) for each in moves)
    # A mistake too rare to occur in the held-out items would show no scatter. So each true class
    # is given one more, shared among the other classes.
    one_item = physical * np.bincount(label, np.square(of_class))
    mistakes = ((np.eye(classes) - np.eye(classes)[:, None]) * one_item[:, None, None]) @ inverse
    mistakes = mistakes.reshape(-1, classes)
    return ShareEstimate(shares, covariance + mistakes.T @ mistakes / max(classes - 1, 1))


def _covariance(moves: np.ndarray) -> np.ndarray:
    """The covariance of a sum over events, widened by Student's t where a few events dominate."""
    squares, events = np.square(moves), len(moves)
    effective = np.array([effective_size(each) for each in squares.T])
    moves = moves * student_factor(effective.clip(1, events - 1))
    return moves.T @ moves * events / (events - 1)


def _sums_by(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    place = np.unique(group, return_inverse=True)[1]
    return np.column_stack([np.bincount(place, column) for column in values.T])


def _among(sample: Sample, present: np.ndarray) -> Sample:
    """Leave out the columns of all other classes, and number the labels accordingly."""
    probs = sample.probs[:, present].clip(min=np.finfo(np.float32).tiny)
    return replace(sample, probs=probs, label=present.searchsorted(sample.label))


def _log_ratios(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    if (unknown := (target > 0) & (source == 0)).any():
        raise InputError(
            f"class {unknown.argmax()} has a share above 0, but no item of it calibrated the "
            "model. Give it a share of 0, or calibrate on events that have it."
        )
    return np.log((target / source.clip(min=_TINY)).clip(min=_TINY))
