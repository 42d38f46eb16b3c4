"""The scalings and prediction sets that a run fits after training, and their settings."""

import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from lightning_uq.calibration.conformal import SCORES, PredictionSets
from lightning_uq.calibration.sample import Sample
from lightning_uq.calibration.scaling import Scaling
from lightning_uq.prediction import BatchPrediction
from lightning_uq.runtime.settings import choice, optional, share, validated_field

KINDS = {
    f"{score}_per_class" if per_class else score: (score, per_class)
    for score in SCORES
    for per_class in (False, True)
}
# Sets at a level below the accuracy hardly ever hold two classes, so these are fitted as well.
HIGHER_LEVELS = (0.95, 0.99, 0.995, 0.999)
HIGHER_KINDS = ("lac", "lac_per_class")
# The name of the scaling for `prior.shares`, and the value of that setting that asks for them.
PRIOR, ESTIMATE = "prior", "estimate"


@dataclass
class CalibrationConfig:
    scaling: str = optional(choice("temperature", "temperature", "vector"))
    name: str | None = optional(
        validated_field(
            None,
            lambda name: bool(re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,99}", name, re.ASCII)),
            "a name of letters, digits and . _ + -",
        )
    )


@dataclass
class ConformalConfig:
    level: float = optional(share(0.9))
    score: str = optional(choice("lac", *SCORES))
    per_class: bool = optional(field(default=False))

    @property
    def kind(self) -> str:
        return f"{self.score}_per_class" if self.per_class else self.score


@dataclass
class PriorConfig:
    # A list with a share for each class, or ESTIMATE.
    shares: Any = optional(field(default=None))


@dataclass(frozen=True)
class Prior:
    """The class shares of a sample, their errors if estimated, and those of the held-out items."""

    shares: list[float]
    errors: list[float] | None
    source_shares: list[float]


@dataclass(frozen=True)
class Calibration:
    """The content of `calibration.json`: both scalings, and prediction sets of each of `KINDS`.

    Attributes:
        level: The coverage that the sets aim at.
        events: How many events chose their thresholds.
        guaranteed: Whether those events neither trained the model nor chose its weights.
        notes: Warnings about the fit, for the user.
        new_images: The events' hashes, if they came from other files than the run's.
        higher_sets: By level and then by kind, the sets at those `HIGHER_LEVELS` that are above
            `level` and have enough events.
        events_by_weight: The summed weight of `events`, in units of the heaviest one's.
        held_out: Items of the held-out events, on which a scaling for other class shares is fitted.
        prior: The shares that the scaling called `PRIOR` is for, in a test or a prediction.
    """

    scalings: dict[str, Scaling]
    sets: dict[str, PredictionSets]
    level: float
    events: int
    guaranteed: bool
    notes: list[str]
    new_images: list[int] = field(default_factory=list)
    higher_sets: dict[str, dict[str, PredictionSets]] = field(default_factory=dict)
    events_by_weight: float | None = None
    held_out: Sample | None = None
    prior: Prior | None = None

    def without_guarantee(self, reason: str) -> Self:
        note = f"The sets' coverage is not guaranteed, since {reason}"
        return replace(self, guaranteed=False, notes=[*self.notes, note])

    def apply(
        self, prediction: BatchPrediction, scaling: str, kind: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled probabilities, and the prediction sets as a mask of the same shape."""
        probs, event = prediction.probs.cpu().numpy(), prediction.event.cpu().numpy()
        return self.scalings[scaling](probs), self.sets[kind](probs, event_noise(event))

    def record(self) -> dict[str, Any]:
        record = asdict(replace(self, held_out=None))
        del record["prior"]
        return record | {"held_out": self.held_out.record() if self.held_out else None}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        scalings = {name: Scaling(**each) for name, each in record["scalings"].items()}
        higher = {level: _read_sets(each) for level, each in record.get("higher_sets", {}).items()}
        sets = _read_sets(record["sets"])
        held_out = Sample.from_record(record["held_out"]) if record.get("held_out") else None
        return replace(
            cls(**record), scalings=scalings, sets=sets, higher_sets=higher, held_out=held_out
        )


def _read_sets(record: dict[str, Any]) -> dict[str, PredictionSets]:
    return {kind: PredictionSets(**each) for kind, each in record.items()}


def event_noise(event: np.ndarray) -> np.ndarray:
    """Return a uniform random number for each item, seeded by the number of its event."""
    starts = np.flatnonzero(np.diff(event, prepend=-1))
    sizes = np.diff(starts, append=len(event))
    parts = (np.random.default_rng(e).random(n) for e, n in zip(event[starts], sizes, strict=True))
    return np.concatenate([np.zeros(0), *parts])
