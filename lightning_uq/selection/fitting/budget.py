"""The error budget of a selection's yields, efficiency and purity.

Yields are vectors of `2 × bins` numbers: the signal's bins, and then the background's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import chdtrc

from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import effective_size
from lightning_uq.selection.interactions import rows_of
from lightning_uq.selection.sample import ScoredSample

STATISTICAL, MODEL, TOTAL = "statistical", "model", "total"
# A part of a variation's shift counts only if noise would give one as large less often than this.
FALSE_ALARM_RATE = 0.01

_ID_NAMES = ("run", "subrun", "event_id")


def count_by_event(
    scored: ScoredSample, selected: np.ndarray, value: np.ndarray, edges: Sequence[float]
) -> csr_array:
    """Return `[events, 2 × bins]`, how many selected interactions each event has in each bin."""
    bins = len(edges) - 1
    column = np.digitize(value[selected], edges[1:-1]) + bins * ~scored.is_signal[selected]
    shape = len(scored.weight), 2 * bins
    return csr_array((np.ones(len(column)), (scored.event[selected], column)), shape=shape)


@dataclass(frozen=True, eq=False)
class Variation:
    """The nominal events' counts under another detector. `present` marks those that it has."""

    counts: csr_array
    present: np.ndarray

    @classmethod
    def matched(
        cls, nominal: Mapping[str, np.ndarray], varied: Mapping[str, np.ndarray], counts: csr_array
    ) -> Self:
        """Pair the events of two samples by their ids, and put `counts` in the nominal order."""
        rows = match_events(nominal, varied)
        present = rows >= 0
        pick = csr_array(
            (np.ones(present.sum()), (np.flatnonzero(present), rows[present])),
            shape=(len(rows), counts.shape[0]),
        )
        return cls(pick @ counts, present)


def match_events(nominal: Mapping[str, np.ndarray], varied: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the varied sample's row for each nominal event, or −1."""
    samples = nominal, varied
    if all((ids["event_id"] >= 0).all() for ids in samples):
        # Simulated files often repeat each other's numbers. Then the nth file pairs with the nth.
        is_filewise = nominal["file"].max() == varied["file"].max()
        for names in [_ID_NAMES, ("file", *_ID_NAMES)][: 1 + is_filewise]:
            table = np.concatenate([np.column_stack([ids[n] for n in names]) for ids in samples])
            keys = np.unique(table, axis=0, return_inverse=True)[1].ravel()
            ours, theirs = np.split(keys, [len(nominal["file"])])
            if all(len(np.unique(each)) == len(each) for each in (ours, theirs)):
                if (rows := rows_of(theirs, ours)).max() < 0:
                    raise InputError("none of its run, subrun and event numbers is in the sample")
                return rows
        raise InputError(
            "its events cannot be matched to the sample's, since run, subrun and event numbers "
            "repeat. Give one varied file for each nominal one, with no repeats inside a file."
        )
    if not np.array_equal(nominal["file"], varied["file"]):
        raise InputError(
            "its events cannot be matched to the sample's. Without run, subrun and event numbers "
            "(SPINE's run_info), both must have the same events in the same order."
        )
    return np.arange(len(nominal["file"]))


@dataclass(frozen=True, eq=False)
class Shift:
    """How a variation changes the yields.

    Attributes:
        measured: The change on the matched events, scaled to the whole sample.
        noise: Its covariance, from the events that changed.
        resolved: What is left of it without the noise.
    """

    measured: np.ndarray
    noise: np.ndarray
    resolved: np.ndarray

    @classmethod
    def of(cls, nominal: csr_array, varied: Variation, weight: np.ndarray) -> Self:
        matched = weight * varied.present
        yields = (weight @ nominal).reshape(2, -1)
        # A variation may have more of the signal's events than of the background's.
        found = (matched @ nominal).reshape(2, -1).sum(axis=1)
        scale = np.full(2, weight.sum() / (matched.sum() or 1))
        np.divide(yields.sum(axis=1), found, out=scale, where=found > 0)
        scale = scale.repeat(yields.shape[1])
        change = varied.counts - nominal
        measured = (matched @ change) * scale
        noise = _sum_of_squares(change, matched) * np.outer(scale, scale)
        return cls(measured, noise, _without_noise(measured, noise, yields))


def _sum_of_squares(counts: csr_array, weight: np.ndarray) -> np.ndarray:
    """The covariance of `weight @ counts`, for a Poisson number of independent events."""
    weighted = counts * weight[:, None]
    squares = weighted.T @ weighted
    return squares.toarray() if issparse(squares) else squares


def _without_noise(shift: np.ndarray, noise: np.ndarray, yields: np.ndarray) -> np.ndarray:
    """Test the signal's total, the background's total and the shape, each against its noise.

    Noise adds its degrees of freedom to a part's χ², on average. A significant part is shrunk by
    that much, and any other is dropped.
    """
    resolved, shape = np.zeros_like(shift), np.eye(len(shift))
    if not shift.any():
        return resolved
    for own, inside in zip(yields, np.eye(2).repeat(yields.shape[1], axis=1), strict=True):
        # A sample with no nominal yield takes its shape from the variation.
        spread = inside * (np.tile(own, 2) if own.any() else shift)
        total = np.outer(spread / (spread.sum() or 1), inside)
        resolved += _shrunk(total @ shift, total @ noise @ total.T, noise)
        shape -= total
    resolved += _shrunk(shape @ shift, shape @ noise @ shape.T, noise)
    return np.maximum(resolved, -yields.ravel())


def _shrunk(part: np.ndarray, covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-10 * noise.trace()
    statistic, freedom = (np.square(part @ directions[:, kept]) / variances[kept]).sum(), kept.sum()
    if not freedom or chdtrc(freedom, statistic) >= FALSE_ALARM_RATE:
        return np.zeros_like(part)
    return part * np.sqrt(1 - freedom / statistic)


@dataclass(frozen=True, eq=False)
class Tally:
    """Each event's selected interactions, by `count_by_event`, and all that a budget needs.

    Attributes:
        weight: For each event.
        true_signal: For each event, its true signal interactions.
        nominal: The selection of the mean probability.
        members: That of each member or pass, if there are several.
        variations: For each nuisance, that at +1σ, and that at −1σ unless it is to be mirrored.
    """

    weight: np.ndarray
    true_signal: np.ndarray
    nominal: csr_array
    members: Sequence[csr_array]
    variations: Mapping[str, Sequence[Variation]]

    def reweighted(self, factors: np.ndarray) -> Self:
        return replace(self, weight=self.weight * factors)

    def dense(self, events: np.ndarray) -> Self:
        """Keep some events, in NumPy arrays, of which many budgets are quicker to make."""
        variations = {
            name: [Variation(each.counts[events].toarray(), each.present[events]) for each in sides]
            for name, sides in self.variations.items()
        }
        nominal, *members = (each[events].toarray() for each in (self.nominal, *self.members))
        return type(self)(
            self.weight[events], self.true_signal[events], nominal, members, variations
        )


class Budget:
    """Yields, and how each source of error moves them.

    Attributes:
        yields: The signal's bins, and then the background's.
        signal: The true signal, selected or not.
        shifts: For each nuisance, its `Shift` on each side that was measured.
        moves: For each nuisance `[2 (+1σ, −1σ), 2 × bins]`, the resolved change of `yields`.
        members: `[members, 2 × bins]`, each member's yields less their mean.
        statistical: The covariance of `yields`, with the event as the unit.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally, weight = tally, tally.weight
        self.yields, self.signal = weight @ tally.nominal, float(weight @ tally.true_signal)
        self.bins = len(self.yields) // 2
        self.statistical = _sum_of_squares(tally.nominal, weight)
        members = np.array([weight @ each for each in tally.members or [tally.nominal]])
        self.members = members - members.mean(axis=0)
        self.shifts = {
            name: [Shift.of(tally.nominal, side, weight) for side in sides]
            for name, sides in tally.variations.items()
        }
        self.moves = {name: self._both_sides(sides) for name, sides in self.shifts.items()}

    def _both_sides(self, sides: Sequence[Shift]) -> np.ndarray:
        up = sides[0].resolved
        return np.array([up, sides[1].resolved if len(sides) > 1 else -up])

    @property
    def model(self) -> np.ndarray:
        """The covariance of `yields` among the members or passes."""
        return self.members.T @ self.members / max(len(self.members) - 1, 1)

    def model_scatter(self) -> float | None:
        """The share of the model variance that is members differing at random on single events."""
        if not self.model.trace():
            return None
        members, weight = self._tally.members, self._tally.weight
        mean = sum(members[1:], members[0]) / len(members)
        scatter = sum(_sum_of_squares(each - mean, weight).trace() for each in members)
        return float(min(1, scatter / (len(members) - 1) / self.model.trace()))

    def covariances(self) -> dict[str, np.ndarray]:
        """Return `[bins, bins]` for the selected yields: for each source, and their `total`."""
        parts = {STATISTICAL: self.statistical, MODEL: self.model}
        parts |= {name: moves.T @ moves / 2 for name, moves in self.moves.items()}
        both = np.tile(np.eye(self.bins), 2)
        parts = {name: both @ each @ both.T for name, each in parts.items()}
        return parts | {TOTAL: np.sum(list(parts.values()), axis=0)}

    def ratio(self, name: str) -> tuple[float | None, dict[str, float]]:
        """Return the `efficiency` or `purity` with its errors, or None if it is undefined."""
        tally, is_signal = self._tally, np.arange(2 * self.bins) < self.bins
        passed = tally.nominal @ is_signal.astype(float)
        among = tally.true_signal if name == "efficiency" else tally.nominal.sum(axis=1)
        if not (total := tally.weight @ among):
            return None, {}
        value = tally.weight @ passed / total

        def changes(moves: np.ndarray) -> np.ndarray:
            moved = self.yields + moves
            below = np.full(len(moves), total) if name == "efficiency" else moved.sum(axis=1)
            ratios = np.full(len(moves), value)
            return np.divide(moved @ is_signal, below, out=ratios, where=below > 0) - value

        by_event = np.linalg.norm(tally.weight * (passed - value * among)) / total
        # With no failure among n events the formula gives 0, and Wilson's interval reaches this.
        least = 1 / (effective_size(tally.weight * among) + 1)
        errors = {STATISTICAL: max(by_event, least)}
        errors[MODEL] = changes(self.members).std(ddof=1) if len(self.members) > 1 else 0
        errors |= {n: np.sqrt(np.square(changes(each)).mean()) for n, each in self.moves.items()}
        errors[TOTAL] = np.linalg.norm(list(errors.values()))
        return float(value), {source: float(error) for source, error in errors.items()}
