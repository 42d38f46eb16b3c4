"""The items' mean entropy and its three parts, for predictions over draws of the detector."""

from typing import Any

import numpy as np

from lightning_uq.metrics.event_errors import mean_error, sums_by_event
from lightning_uq.prediction import BatchPrediction
from lightning_uq.runtime.files import to_jsonable

_PARTS = ("entropy", "aleatoric", "epistemic", "detector")


class EntropyParts:
    def __init__(self) -> None:
        self._by_event: np.ndarray | None = None

    def add(self, batch: BatchPrediction) -> None:
        if "detector" not in batch.extras:
            return
        parts = [batch.entropy, batch.aleatoric, batch.epistemic, batch.extras["detector"]]
        columns = np.column_stack([np.ones(len(batch.label)), *(each.numpy() for each in parts)])
        columns *= 1 if batch.weight is None else batch.weight.numpy()[:, None]
        rows = batch.label.numpy() >= 0
        sums = sums_by_event(batch.event.numpy()[rows], columns[rows])
        self._by_event = sums if self._by_event is None else self._by_event + sums

    def result(self) -> dict[str, Any]:
        """Return the means over the labelled items with their errors, or nothing without draws."""
        if self._by_event is None:
            return {}
        items, *parts = self._by_event.T
        means: dict[str, Any] = {}
        for name, sums in zip(_PARTS, parts, strict=True):
            means |= {name: sums.sum() / items.sum(), f"{name}_error": mean_error(sums, items)}
        return {"uncertainty": to_jsonable(means)}
