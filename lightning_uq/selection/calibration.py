"""Fits a selection on held-out events, and tests whether its signal probability is calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import chi2

from lightning_uq.calibration.priors import estimate_shares
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling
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
# A wide Gaussian prior about the map that changes nearly nothing keeps a fit to few events sane.
_PRIOR_MEANS, _PRIOR_WIDTHS = np.array([0.0, 0, -9, -5]), np.array([0.5, 1.5, 2, 2])
# They keep the map rising.
_BOUNDS = ((-3, 3), (-20, 20), (-20, 0), (-20, 0))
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

    The map is a logistic one (Platt scaling) between a floor and a ceiling. Those allow for
    mistakes that the particles' probabilities know nothing of, such as a primary that is not seen.

    Attributes:
        parameters: Of that map, as `_mapped` takes them.
        held_out: The interactions that it was fitted on, with their fitted probabilities.
        signal_share: The share of interactions that are signal, to which Bayes' rule moves it.
    """

    parameters: np.ndarray | None = None
    held_out: Sample | None = None
    signal_share: float | None = None

    @classmethod
    def fit(cls, scored: ScoredSample, factors: np.ndarray | float = 1.0) -> Self:
        """`factors` multiply the interactions' weights. Too few interactions fit nothing."""
        weight = scored.interaction_weight * factors
        score, label, event, weight = (
            each[weight > 0] for each in (scored.score, 1 * scored.is_signal, scored.event, weight)
        )
        if np.bincount(label, minlength=2).min() < FEWEST_HELD_OUT:
            return cls()
        # In narrow bins of the log-odds, so that the fit's time does not grow with the sample.
        log_odds, place = np.unique(_log_odds(score).round(2), return_inverse=True)
        counted = weight * effective_size(weight) / weight.sum()
        background, signal = (np.bincount(place, counted * (label == each)) for each in (0, 1))

        def loss(parameters: np.ndarray) -> float:
            fitted = _mapped(log_odds, parameters)
            prior = np.square((parameters - _PRIOR_MEANS) / _PRIOR_WIDTHS).sum() / 2
            return prior - signal @ np.log(fitted) - background @ np.log1p(-fitted)

        parameters = minimize(loss, _PRIOR_MEANS, bounds=_BOUNDS).x
        sample = Sample(_pair(_mapped(_log_odds(score), parameters)), label, event, weight)
        return cls(parameters, sample, float(sample.shares[1]))

    def __call__(self, score: np.ndarray) -> np.ndarray:
        if self.parameters is None:
            return score.astype(float)
        return self._at_share(_mapped(_log_odds(score), self.parameters))

    def _at_share(self, fitted: np.ndarray) -> np.ndarray:
        assert self.held_out
        return expit(logit(fitted) + logit(self.signal_share) - logit(self.held_out.shares[1]))

    def for_sample(self, scored: ScoredSample, signal_share: str) -> Self:
        """Move to the sample's signal share, as `select.signal_share` says. No truth is read."""
        choice, held_out = signal_share.lower(), self.held_out
        if choice == "held_out" or (choice == "auto" and not held_out):
            return self
        if not held_out:
            raise InputError(
                f"select.signal_share={signal_share} needs a recalibration, on held-out events "
                f"with {FEWEST_HELD_OUT} or more signal interactions. Give them as select.held_out."
            )
        if choice not in ("auto", "estimate"):
            return replace(self, signal_share=float(choice))
        probs, weight = _pair(self(scored.score)), scored.interaction_weight
        try:
            found = estimate_shares(probs, held_out, event=scored.event, weight=weight)
        except InputError:
            if choice == "auto":
                return self
            raise
        share = float(found.shares[1])
        if choice == "auto" and not _differs(share, found.errors[1], weight, held_out):
            return self
        return replace(self, signal_share=share)

    def error_of_sum(self, scored: ScoredSample) -> float:
        """The error of the summed probability as a count of the signal, from both samples."""
        probability, weight = self(scored.score), scored.interaction_weight
        variance = np.square(weight) @ (probability * (1 - probability))
        if (held_out := self.held_out) and self.signal_share:
            target = np.array([1 - self.signal_share, self.signal_share])
            weights = held_out.weight * (target / held_out.shares)[held_out.label]
            weights *= weight.sum() / weights.sum()
            fitted = self._at_share(held_out.probs[:, 1])
            variance += _residual_variance(fitted, held_out.label, held_out.event, weights)
        return float(np.sqrt(variance))


def _log_odds(score: np.ndarray) -> np.ndarray:
    return logit(score.astype(float).clip(_SUREST, 1 - _SUREST))


def _mapped(log_odds: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    log_slope, offset, floor, gap_to_ceiling = parameters
    logistic = expit(np.exp(log_slope) * log_odds + offset)
    return expit(floor) * (1 - logistic) + expit(-gap_to_ceiling) * logistic


def _pair(probability: np.ndarray) -> np.ndarray:
    return np.c_[1 - probability, probability]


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
