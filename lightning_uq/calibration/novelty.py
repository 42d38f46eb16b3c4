"""Novelty: how far an item's features lie from those of the training set, as a p-value.

The distance is that to the nearest training items (Sun et al., 2022). Its rank among the distances
of held-out items is a conformal p-value (Bates et al., 2023).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_uq.calibration.inputs import checked_events
from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.runtime.precision import without_autocast

NEIGHBOURS = 5
# Few enough pairs of items for their distances to stay in the processor's cache.
_PAIRS_AT_A_TIME, _PAIRS_ON_A_GPU = 2**19, 2**25
_MOST_STEPS = 4096


class ReferenceSet:
    """The features `[items, width]` of some training items, from which distances are measured."""

    def __init__(self, features: Any, neighbours: int = NEIGHBOURS) -> None:
        self.features = torch.as_tensor(features).detach().float().cpu()
        if self.features.ndim != 2 or not self.features.numel():
            raise InputError(f"features must be [items, width], not {list(self.features.shape)}")
        if not self.features.isfinite().all():
            raise InputError("the features of the training items must be finite")
        self.neighbours = min(neighbours, len(self.features))

    def distances(self, features: Any) -> np.ndarray:
        """Return each item's distance from the set, or infinity if a feature is not finite."""
        features = torch.as_tensor(features).detach().float()
        if features.shape[1:] != self.features.shape[1:]:
            raise InputError(
                f"the features are {list(features.shape)}, and those of the reference set are "
                f"{self.features.shape[1]} wide. `calibrate` makes a run's reference set again."
            )
        reference = self.features.to(features.device)
        centre = reference.mean(dim=0)
        reference, features = reference - centre, features - centre
        squares = reference.square().sum(dim=1)
        pairs = _PAIRS_AT_A_TIME if features.is_cpu else _PAIRS_ON_A_GPU
        found = []
        with without_autocast(features.device):
            for block in features.split(max(1, pairs // len(reference))):
                # This orders the neighbours quickly, but has too few digits to be their distance.
                rough = torch.addmm(squares, block, reference.T, alpha=-2)
                nearest = rough.topk(self.neighbours, largest=False, sorted=False).indices
                found.append((reference[nearest] - block[:, None]).norm(dim=2).amax(dim=1))
        distances = torch.cat(found).cpu().double().numpy()
        return np.where(np.isnan(distances), np.inf, distances)


@dataclass(frozen=True, eq=False)
class HeldOutDistances:
    """The distances of held-out items, which turn another item's distance into a p-value.

    Attributes:
        distances: In rising order.
        p_values: That of an item up to each distance, and last that of one beyond them all.
        events: How many events the items came from.
    """

    distances: np.ndarray
    p_values: np.ndarray
    events: int

    @classmethod
    def fit(
        cls, distances: np.ndarray, event: Any = None, weight: Any = None, stands_for: Any = 1
    ) -> Self:
        """An item's p-value is the share of the held-out items that lie at least as far.

        The item's own event counts among those, as one of the mean size and the largest weight.
        With one item an event and no weights, that is the usual (1 + count) / (1 + events).
        `stands_for` is the number of its event's items that each was drawn to represent.
        """
        weight = checked_weights(weight, len(distances))
        counted = weight > 0
        if not counted.any():
            raise InputError("there are no held-out items with a weight above 0")
        events = len(np.unique(checked_events(event, len(distances))[counted]))
        items = np.broadcast_to(stands_for, len(distances))[counted]
        own = weight.max() * items.sum() / events
        steps, place = np.unique(distances[counted], return_inverse=True)
        beyond = np.bincount(place, weight[counted] * items)[::-1].cumsum()[::-1]
        p_values = (own + np.r_[beyond, 0]) / (own + beyond[0])
        # To drop a step can only raise a p-value. Those of the far tail all stay.
        from_end = np.geomspace(1, len(steps), _MOST_STEPS).round().astype(int)
        kept = np.unique(len(steps) - from_end) if len(steps) > _MOST_STEPS else slice(None)
        first = np.r_[0, np.arange(len(steps))[kept] + 1]
        return cls(steps[kept], p_values[first], events)

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        return self.p_values[self.distances.searchsorted(distances)]

    def record(self) -> dict[str, Any]:
        # JSON has no infinity.
        distances = self.distances.clip(max=np.finfo(float).max).tolist()
        return {"distances": distances, "p_values": self.p_values.tolist(), "events": self.events}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(np.array(record["distances"]), np.array(record["p_values"]), record["events"])


@dataclass(frozen=True, eq=False)
class Novelty:
    """Maps features `[items, width]` to p-values, which are small for items unlike the training's.

    Those of known items are uniform, so a cut at 0.01 loses up to 1% of them.
    """

    reference: ReferenceSet
    held_out: HeldOutDistances

    def __call__(self, features: Any) -> np.ndarray:
        return self.held_out(self.reference.distances(features))

    @property
    def smallest_p(self) -> float:
        """The p-value of an item beyond all the held-out ones: about 1 / their events."""
        return float(self.held_out.p_values[-1])

    def state(self) -> dict[str, Any]:
        """Return it as tensors and numbers, which `torch.load` reads with `weights_only`."""
        return vars(self.reference) | {"held_out": self.held_out.record()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        reference = ReferenceSet(state["features"], state["neighbours"])
        return cls(reference, HeldOutDistances.from_record(state["held_out"]))


def fit_novelty(training: Any, held_out: Any, *, event: Any = None, weight: Any = None) -> Novelty:
    """Fit novelty p-values for any model's features.

    Args:
        training: The features `[items, width]` of the training items, or of some thousands of them.
        held_out: Those of items that the model was not trained on.
        event: A number that the held-out items of an event share. By default each is alone.
        weight: For each held-out item. The p-values are then uniform by weight.
    """
    reference = ReferenceSet(training)
    return Novelty(reference, HeldOutDistances.fit(reference.distances(held_out), event, weight))
