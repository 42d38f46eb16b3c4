"""Fits a selection on held-out events, and tests whether its signal probability is calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.stats import chi2

from lightning_uq.calibration.priors import estimate_shares, fit_prior_scaling
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling, fit_vector_scaling
from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import effective_size
from lightning_uq.selection.definition import Selection
from lightning_uq.selection.energies import EnergyIntervals, TurnOn
from lightning_uq.selection.interactions import EventBlock
from lightning_uq.selection.sample import ScoredSample, Scorer, known_primaries
from lightning_uq.selection.topology import thresholds

FEWEST_HELD_OUT = 5
RELIABILITY_EDGES = (0, 0.01, 0.1, 0.5, 0.9, 0.99, 1)

# A probability of exactly 0 or 1 would be beyond the reach of any recalibration.
_SUREST = 1e-6
_UNCHANGED = Scaling((1.0, 1.0), (0.0, 0.0))
_SHARES_DIFFER_SIGMAS = 3


def fit_scorer(
    selection: Selection,
    held_out: Sequence[EventBlock],
    scaling: Scaling | None,
    level: float,
    *,
    turn_on: bool,
) -> Scorer:
    """Fit the energy intervals, and if asked the thresholds' turn-on curves."""
    classes, parts = held_out[0].classes, [known_primaries(block) for block in held_out]
    known = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    starts = np.cumsum([0, *(len(block.weight) for block in held_out)])
    del known["event"]
    event = np.concatenate([part["event"] + n for part, n in zip(parts, starts, strict=False)])
    return Scorer(
        selection,
        scaling,
        TurnOn.fit(thresholds(selection, classes), **known) if turn_on else TurnOn(),
        EnergyIntervals.fit(level, len(classes), event=event, **known),
    )


def particle_sample(block: EventBlock, first_event: int) -> Sample:
    """Return the block's particles that have scores, with their mean probabilities."""
    particles = block.reco.particles
    probs, event = particles.probs.mean(axis=0), particles.event
    whole = Sample(probs, particles.label, event + first_event, block.weight[event])
    return whole.where(probs.any(axis=1))


def class_share_weights(block: EventBlock, ratios: np.ndarray) -> np.ndarray:
    """Weight each interaction as if its primaries' classes were `ratios` times as common."""
    particles, weights = block.reco.particles, np.ones(len(block.reco.event))
    rows = (particles.interaction >= 0) & (particles.label >= 0)
    np.multiply.at(weights, particles.interaction[rows], ratios[particles.label[rows]])
    return weights


@dataclass(frozen=True, eq=False)
class Recalibration:
    """Maps an interaction's score to its probability of being signal. By default it is the score.

    It is vector scaling of two classes, background and signal.

    Attributes:
        scaling: The fitted map.
        held_out: The interactions that it was fitted on.
        signal_share: The share of interactions that are signal, at which it is calibrated.
    """

    scaling: Scaling | None = None
    held_out: Sample | None = None
    signal_share: float | None = None

    @classmethod
    def fit(cls, scored: ScoredSample, factors: np.ndarray | float = 1.0) -> Self:
        """`factors` multiply the interactions' weights. Too few interactions fit nothing."""
        weight = scored.interaction_weight * factors
        sample = Sample(_pair(scored.score), scored.is_signal.astype(int), scored.event, weight)
        sample = sample.where(weight > 0)
        if np.bincount(sample.label, minlength=2).min() < FEWEST_HELD_OUT:
            return cls()
        scaling = fit_vector_scaling(sample.probs, sample.label, _UNCHANGED, weight=sample.weight)
        return cls(scaling, sample, float(sample.shares[1]))

    def __call__(self, score: np.ndarray) -> np.ndarray:
        if self.scaling is None or not len(score):
            return score.astype(float)
        return self.scaling(_pair(score))[:, 1]

    def for_sample(self, scored: ScoredSample, signal_share: str) -> Self:
        """Move to the sample's signal share, as `select.signal_share` says. No truth is read."""
        choice, held_out = signal_share.lower(), self.held_out
        if choice == "held_out" or (choice == "auto" and not held_out):
            return self
        if not (held_out and self.scaling):
            raise InputError(
                f"select.signal_share={signal_share} needs a recalibration, on held-out events "
                f"with {FEWEST_HELD_OUT} or more signal interactions. Give them as select.held_out."
            )
        weight = scored.interaction_weight
        if choice in ("auto", "estimate"):
            scaled = replace(held_out, probs=self.scaling(held_out.probs))
            try:
                probs = self.scaling(_pair(scored.score))
                found = estimate_shares(probs, scaled, event=scored.event, weight=weight)
            except InputError:
                if choice == "auto":
                    return self
                raise
            share = float(found.shares[1])
            if choice == "auto" and not _differs(share, found.errors[1], weight, held_out):
                return self
        else:
            share = float(choice)
        scaling = fit_prior_scaling(held_out, [1 - share, share], self.scaling)
        return replace(self, scaling=scaling, signal_share=share)

    def error_of_sum(self, scored: ScoredSample) -> float:
        """The error of the summed probability as a count of the signal, from both samples."""
        probability, weight = self(scored.score), scored.interaction_weight
        variance = np.square(weight) @ (probability * (1 - probability))
        if self.held_out and self.scaling and self.signal_share:
            held_out, target = self.held_out, np.array([1 - self.signal_share, self.signal_share])
            weights = held_out.weight * (target / held_out.shares)[held_out.label]
            weights *= weight.sum() / weights.sum()
            fitted = self.scaling(held_out.probs)[:, 1]
            variance += _residual_variance(fitted, held_out.label, held_out.event, weights)
        return float(np.sqrt(variance))


def _pair(score: np.ndarray) -> np.ndarray:
    score = score.astype(float).clip(_SUREST, 1 - _SUREST)
    return np.c_[1 - score, score]


def _differs(share: float, error: float, weight: np.ndarray, held_out: Sample) -> bool:
    """Test two proportions, with at least the error of the estimate."""
    sizes = np.array([effective_size(weight), effective_size(held_out.weight)])
    pooled = np.average([share, held_out.shares[1]], weights=sizes)
    ours, theirs = pooled * (1 - pooled) / sizes
    spread = np.sqrt(max(ours, error**2) + theirs)
    return bool(abs(share - held_out.shares[1]) > _SHARES_DIFFER_SIGMAS * spread)


def _residual_variance(
    probability: np.ndarray, is_signal: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> float:
    """The variance of true less expected signal: as seen by event, or as stated if that is more."""
    seen = np.square(np.bincount(event, weight * (is_signal - probability))).sum()
    return float(max(seen, np.square(weight) @ (probability * (1 - probability))))


def reliability(probability: np.ndarray, scored: ScoredSample) -> dict[str, Any]:
    """Compare summed probability and true signal in bins of the probability, with a χ² test."""
    place, weight = np.digitize(probability, RELIABILITY_EDGES[1:-1]), scored.interaction_weight
    rows = []
    for number in np.unique(place[weight > 0]):
        inside = place == number
        own, is_signal, weights = probability[inside], scored.is_signal[inside], weight[inside]
        rows.append(
            {
                "low": RELIABILITY_EDGES[number],
                "high": RELIABILITY_EDGES[number + 1],
                "interactions": weights.sum(),
                "expected": weights @ own,
                "signal": weights @ is_signal,
                "error": _residual_variance(own, is_signal, scored.event[inside], weights) ** 0.5,
            }
        )
    pulls = [(row["signal"] - row["expected"]) / row["error"] for row in rows if row["error"] > 0]
    p_value = chi2.sf(np.square(pulls).sum(), len(pulls)) if pulls else 1.0
    return {"bins": rows, "p_value": float(p_value)}
