"""Reduces a stream of events to what a selection keeps: a few numbers for each interaction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from lightning_uq.calibration.scaling import Scaling
from lightning_uq.errors import InputError, nearest
from lightning_uq.selection.definition import Selection
from lightning_uq.selection.energies import EnergyIntervals, TurnOn
from lightning_uq.selection.interactions import PARTLY_LABELLED, EventBlock, RecoParticles, take
from lightning_uq.selection.topology import has_topology, leading, thresholds, topology_probability

# Above any energy, so that a particle of the right class outranks all others.
_OF_THE_CLASS = 1e9


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredSample:
    """A sample's events, and its reconstructed interactions with their signal probabilities.

    Attributes:
        ids: For each event, as in `EventBlock`.
        weight: For each event, with any scaling to an exposure.
        true_signal: For each event, how many true signal interactions it has.
        event: For each interaction, the row of its event. All that follow are by interaction too.
        id: Its number in the source's event.
        raw: The probability of the topology, with sharp energy thresholds.
        score: The same with the thresholds' turn-on curves, before any recalibration.
        member_scores: `[interactions, members]`, that of each member or pass, if several.
        value: The binned variable.
        member_values: `[interactions, members]`.
        interval: `[interactions, 2]`, the conformal interval of `value`, or NaN if it has none.
        arg_max: Whether its particles' likeliest classes have the topology.
        vetoed: Whether a primary fails `Selection.particle_cuts`.
        is_signal: Whether it is matched to a true signal interaction.
        is_labelled: Whether the events have truth. If not, there is no signal.
        energy_coverage: `[classes, 2 (exits, contained), 2]`, the summed weight of the events that
            have such a primary, and how much of it the energy intervals hold.
    """

    ids: Mapping[str, np.ndarray]
    weight: np.ndarray
    true_signal: np.ndarray
    event: np.ndarray
    id: np.ndarray
    raw: np.ndarray
    score: np.ndarray
    member_scores: np.ndarray
    value: np.ndarray
    member_values: np.ndarray
    interval: np.ndarray
    arg_max: np.ndarray
    vetoed: np.ndarray
    is_signal: np.ndarray
    is_labelled: bool
    energy_coverage: np.ndarray

    @property
    def members(self) -> int:
        return max(1, self.member_scores.shape[1])

    @property
    def interaction_weight(self) -> np.ndarray:
        return self.weight[self.event]

    def scaled(self, factors: np.ndarray) -> Self:
        """Multiply each event's weight by the factor of its file."""
        return replace(self, weight=self.weight * factors[self.ids["file"]])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len({part.is_labelled for part in parts}) > 1:
            raise InputError(PARTLY_LABELLED)
        starts = np.cumsum([0, *(len(part.weight) for part in parts)])
        joined: dict[str, Any] = {
            "ids": {name: np.concatenate([p.ids[name] for p in parts]) for name in parts[0].ids},
            "event": np.concatenate([p.event + n for p, n in zip(parts, starts, strict=False)]),
            "is_labelled": parts[0].is_labelled,
            "energy_coverage": sum(part.energy_coverage for part in parts),
        }
        for name in {each.name for each in fields(cls)} - joined.keys():
            joined[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(**joined)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Applies a selection to blocks of events, with what was fitted on held-out particles."""

    selection: Selection
    scaling: Scaling | None = None
    turn_on: TurnOn = field(default_factory=TurnOn)
    intervals: EnergyIntervals | None = None

    def score_all(self, blocks: Iterable[EventBlock], *, members: bool = True) -> ScoredSample:
        return ScoredSample.concat([self.score(block, members=members) for block in blocks])

    def score(self, block: EventBlock, *, members: bool = True) -> ScoredSample:
        """Without `members`, only the mean over members or passes is kept."""
        selection, classes, reco = self.selection, block.classes, block.reco
        selection.check_classes(classes)
        particles, count = reco.particles, len(reco.event)
        probs, passes = self._scaled(particles.probs), self._flags(reco.flags, count)
        limits = thresholds(selection, classes)

        def probability(over: np.ndarray) -> np.ndarray:
            found = topology_probability(
                selection, classes, particles.interaction, probs, over, count
            )
            return found * passes

        raw = scores = probability(particles.energy >= limits)
        if self.turn_on.curves:
            scores = probability(self.turn_on(particles.energy, particles.contained, limits))
        value, interval = self._variable(block, probs.mean(axis=0))
        kept = len(probs) if members and len(probs) > 1 else 0
        values = np.array([self._variable(block, each)[0] for each in probs[:kept]], np.float32)
        # A particle with no answer counts as no class, whichever energy this picks for it.
        energy = particles.energy[np.arange(len(particles.predicted)), particles.predicted]
        arg_max = has_topology(
            selection, classes, particles.interaction, particles.predicted, energy, count
        )
        is_true_signal = self._true_signal(block)
        true_event = block.truth.event if block.truth else np.zeros(0, int)
        return ScoredSample(
            ids=block.ids,
            weight=block.weight,
            true_signal=np.bincount(true_event[is_true_signal], minlength=len(block.weight)),
            event=reco.event,
            id=reco.id.astype(np.int32),
            raw=raw.mean(axis=0),
            score=scores.mean(axis=0),
            member_scores=scores[:kept].T.astype(np.float32),
            value=value,
            member_values=values.reshape(kept, count).T,
            interval=interval.astype(np.float32),
            arg_max=arg_max & passes,
            vetoed=self._vetoed(particles, count),
            is_signal=take(is_true_signal, reco.match, False)
            if block.truth
            else ~np.ones(count, bool),
            is_labelled=block.truth is not None,
            energy_coverage=self._energy_coverage(block),
        )

    def _scaled(self, probs: np.ndarray) -> np.ndarray:
        if self.scaling is None or not probs.size:
            return probs
        has_scores, scaled = probs.any(axis=2), np.zeros(probs.shape)
        scaled[has_scores] = self.scaling(probs[has_scores])
        return scaled

    def _flags(self, flags: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        passes = np.ones(count, bool)
        for name in self.selection.flags:
            if name not in flags:
                raise InputError(
                    f"the selection asks for `{name}`, which these interactions lack. Remove it."
                )
            passes &= flags[name]
        return passes

    def _true_signal(self, block: EventBlock) -> np.ndarray:
        if not (truth := block.truth):
            return np.zeros(0, bool)
        count = len(truth.event)
        is_signal = has_topology(
            self.selection, block.classes, truth.interaction, truth.label, truth.energy, count
        )
        # A flash match is a fact of the reconstruction, and no part of the signal's definition.
        flags = {**truth.flags, "flash_matched": np.ones(count, bool)}
        return is_signal & self._flags(flags, count) & truth.flags.get("neutrino", True)

    def _vetoed(self, particles: RecoParticles, count: int) -> np.ndarray:
        fails = np.zeros(len(particles.interaction), bool)
        for name, (low, high) in self.selection.particle_cuts.items():
            if name not in particles.columns:
                known = sorted(particles.columns)
                hint = f" Did you mean '{nearest(name, known)}'?" if known else ""
                raise InputError(f"particle_cuts names '{name}', which is no column here.{hint}")
            fails |= (particles.columns[name] < low) | (particles.columns[name] > high)
        failed = particles.interaction[fails & (particles.interaction >= 0)]
        return np.bincount(failed, minlength=count) > 0

    def _variable(self, block: EventBlock, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each interaction's binned energy and its interval. With no primary it is 0."""
        particles, count = block.reco.particles, len(block.reco.event)
        likeliest, energy = probs.argmax(axis=1), np.nan_to_num(particles.energy)
        interval = np.full((count, 2), np.nan)
        if not (name := self.selection.binned_class):
            rows = np.flatnonzero(particles.interaction >= 0)
            summed = np.bincount(particles.interaction[rows], energy[rows, likeliest[rows]], count)
            return summed.astype(float), interval
        column = block.classes.index(name)
        rank = np.where(likeliest == column, _OF_THE_CLASS + energy[:, column], probs[:, column])
        rows = leading(particles.interaction, rank, count)
        if self.intervals:
            found = rows[rows >= 0]
            interval[rows >= 0] = self.intervals(
                np.full(len(found), column), particles.contained[found], energy[found, column]
            )
        return take(energy[:, column], rows, 0), interval

    def _energy_coverage(self, block: EventBlock) -> np.ndarray:
        totals = np.zeros((len(block.classes), 2, 2))
        if self.intervals and block.truth:
            known = known_primaries(block)
            low, high = self.intervals(known["label"], known["contained"], known["energy"]).T
            is_held = (low <= known["true_energy"]) & (known["true_energy"] <= high)
            kind = known["label"] * 2 + known["contained"]
            _, group, sizes = np.unique(
                known["event"] * totals.size + kind, return_inverse=True, return_counts=True
            )
            weight = known["weight"] / sizes[group]
            np.add.at(totals.reshape(-1, 2), kind, np.c_[weight, weight * is_held])
        return totals


def known_primaries(block: EventBlock) -> dict[str, np.ndarray]:
    """Return the primaries of known class and energy. `energy` is that for the true class."""
    particles = block.reco.particles
    energy = particles.energy[np.arange(len(particles.label)), particles.label]
    rows = (particles.interaction >= 0) & (particles.label >= 0)
    rows &= np.isfinite(energy) & np.isfinite(particles.true_energy)
    columns = {n: getattr(particles, n) for n in ("label", "contained", "true_energy", "event")}
    columns |= {"energy": energy, "weight": block.weight[particles.event]}
    return {name: values[rows] for name, values in columns.items()}
