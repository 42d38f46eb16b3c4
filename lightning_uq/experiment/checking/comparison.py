"""Compares the sums of unlabelled events with those of labelled ones. Both samples are finite.

The class shares are tested first. All else is then compared at the shares of the unlabelled events,
so that another mix of particles changes nothing else. Each group gets Hotelling's test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from lightning_uq.experiment.checking.quantities import (
    APPEARANCE,
    DETECTOR,
    MIX,
    Estimate,
    estimate,
    matching_peak,
)
from lightning_uq.experiment.checking.sums import Sums

LEVEL = 0.05
# Each group's quantities, and its share of the false alarms (a weighted Bonferroni correction).
GROUPS = {"detector": (DETECTOR, 0.5), "mix": (MIX, 0.25), "appearance": (APPEARANCE, 0.25)}
# Classes whose mean probabilities differ by less than this cannot be told apart.
_LEAST_CONTRAST = 0.05
_LEAST_WEIGHT = 1e-3
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two samples' quantities, side by side.

    Attributes:
        data: Those of the unlabelled events.
        simulation: Those of the labelled events, with `weights`.
        difference: Data minus simulation. For the `MIX`, that is without the weights.
        covariance: That of `difference`.
        freedom: The degrees of freedom with which the covariance is known.
        weights: The weight of each part of the labelled events. All are 1 unless the mix differs.
        shares: The estimated class shares of the data, or NaN if the network cannot tell.
        share_errors: Their errors.
        simulated_shares: The true shares of the labelled events.
    """

    data: Estimate
    simulation: Estimate
    difference: np.ndarray
    covariance: np.ndarray
    freedom: float
    weights: np.ndarray
    shares: np.ndarray
    share_errors: np.ndarray
    simulated_shares: np.ndarray

    def p_of(self, names: Sequence[str]) -> float:
        places = self.data.among(names)
        return hotelling_p(*_part(self.difference, self.covariance, places), self.freedom)

    @property
    def p_values(self) -> dict[str, float]:
        """Each group's p-value, corrected for there being several."""
        return {n: min(1.0, self.p_of(names) / share) for n, (names, share) in GROUPS.items()}

    @property
    def p_value(self) -> float:
        return min(self.p_values.values())

    @property
    def verdict(self) -> str:
        """The first of `GROUPS` that differs, or `compatible`."""
        return next((name for name, p in self.p_values.items() if p < LEVEL), "compatible")


def compare(data: Sums, reference: Sums) -> Comparison:
    weights, plain = np.ones(reference.parts), estimate(reference)
    theirs, ours = plain, _estimate_beside(data, reference, weights, plain)
    sizes = data.effective_events, reference.effective_events
    probs, mix = ours.among(["probs"]), ours.among(MIX)
    before = ours.values - plain.values
    pooled = _covariance(ours.moves.sum(axis=1), plain.moves.sum(axis=1), sizes[0] / sizes[1])
    freedom = sum(sizes) - 2
    mix_differs = hotelling_p(*_part(before, pooled, mix), freedom) < LEVEL

    simulated, unfolding, is_resolved = _unfolding(reference)
    shares = (simulated + np.nan_to_num(before[probs]) @ unfolding).clip(_LEAST_WEIGHT * simulated)
    shares, present = shares / shares.sum(), simulated > 0
    if mix_differs:
        weights[:-1][present] = shares[present] / simulated[present]
        theirs = estimate(reference, weights, plain.peak)
        ours = _estimate_beside(data, reference, weights, theirs)
    moves = ours.moves.sum(axis=1), theirs.moves.sum(axis=1)
    unfolded = [each[:, probs] @ unfolding for each in moves]
    share_errors = np.sqrt(_covariance(*unfolded).diagonal())

    # What is left of the difference in the shares, and its noise, is taken out to first order.
    by_share = (
        theirs.moves.sum(axis=0)[:-1] / np.where(present, simulated * weights[:-1], 1)[:, None]
    )
    by_probs = unfolding @ by_share
    difference = ours.values - theirs.values
    difference -= np.nan_to_num(difference[probs]) @ by_probs
    left = [each - each[:, probs] @ by_probs for each in moves]
    # Events of another mix scatter differently, so then the two samples are not pooled.
    covariance = _covariance(left[0], left[1], 1 if mix_differs else sizes[0] / sizes[1])
    if mix_differs:
        covariance += _mix_allowance(before, pooled, mix, before - difference)
        freedom = min(sizes) - 1
    difference[mix], covariance[mix], covariance[:, mix] = before[mix], 0, 0
    covariance[np.ix_(mix, mix)] = pooled[np.ix_(mix, mix)]
    if not is_resolved or np.isnan(before[probs]).any():
        shares = share_errors = np.full(len(shares), np.nan)
    return Comparison(
        ours, theirs, difference, covariance, freedom, weights, shares, share_errors, simulated
    )


def hotelling_p(difference: np.ndarray, covariance: np.ndarray, freedom: float) -> float:
    """The p-value of a difference, whose covariance is estimated with these degrees of freedom."""
    whitened = whitening(difference, covariance) @ np.nan_to_num(difference)
    count = len(whitened)
    if not count or (rest := freedom - count + 1) <= 0:
        return 1.0
    return float(fdtrc(count, rest, whitened @ whitened * rest / (freedom * count)))


def whitening(difference: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the matrix that makes independent, unit errors of the differences that say anything.

    It leaves out those that are unknown or constant, and any that follow from the others.
    """
    error = np.sqrt(covariance.diagonal())
    used = np.isfinite(difference) & (np.maximum(error, np.abs(difference)) > _ROUNDING)
    scale = error[used].clip(min=_ROUNDING)
    correlation = covariance[np.ix_(used, used)] / np.outer(scale, scale)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 1e-6
    matrix = np.zeros((kept.sum(), len(difference)))
    matrix[:, used] = (vectors[:, kept] / np.sqrt(values[kept])).T / scale
    return matrix


def _estimate_beside(data: Sums, reference: Sums, weights: np.ndarray, other: Estimate) -> Estimate:
    histograms = data.total("tracks"), reference.total("tracks", weights)
    return estimate(data, start=matching_peak(*histograms, other.peak))


def _covariance(ours: np.ndarray, theirs: np.ndarray, size_ratio: float = 1) -> np.ndarray:
    """That of a difference. With the ratio of the samples' sizes, their scatter is pooled."""
    return size_ratio * ours.T @ ours + theirs.T @ theirs / size_ratio


def _unfolding(reference: Sums) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the true shares, the matrix from mean probabilities to shares, and if it is whole.

    This is the linear system of `estimate_shares`, on sums and not on items.
    """
    items, probs = (reference[name].sum(axis=0) for name in ("items", "probs"))
    present, labelled = np.flatnonzero(items[:-1]), items[:-1].sum()
    response = probs[present] / items[present, None] * labelled / items.sum()
    left, values, right = np.linalg.svd(response - response.mean(axis=0), full_matrices=False)
    kept = values > _LEAST_CONTRAST * labelled / items.sum()
    unfolding = np.zeros((probs.shape[1],) * 2)
    unfolding[:, present] = (right[kept].T / values[kept]) @ left[:, kept].T
    return items[:-1] / labelled, unfolding, bool(kept.sum() == len(present) - 1)


def _mix_allowance(
    difference: np.ndarray, covariance: np.ndarray, mix: np.ndarray, correction: np.ndarray
) -> np.ndarray:
    """Return a systematic covariance for the correction to the data's mix.

    Weights by class assume that each class looks as before. Other kinds of event also bring other
    spectra and neighbours, which a regression over the events foresees. The two answers' difference
    is taken as the error.
    """
    known, inner = _part(difference, covariance, mix)
    matrix = whitening(known, inner)
    by_events = covariance[:, mix] @ matrix.T @ matrix @ np.nan_to_num(known)
    gap = np.nan_to_num(by_events - correction)
    return np.outer(gap, gap) + np.diag(np.square(gap))


def _part(
    difference: np.ndarray, covariance: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return difference[places], covariance[np.ix_(places, places)]
