"""The metrics of a test, accumulated over its batches."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import Calibration, event_noise
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.prediction import BatchPrediction
from lightning_uq.tasks.config import TaskConfig

# Updating the metrics has a fixed cost, which small batches would pay too often.
_ROWS_AT_A_TIME = 2**16


class ScoredRows(NamedTuple):
    """The items that count in a test: those with a label, and a weight above 0."""

    probs: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    event: np.ndarray
    weight: np.ndarray
    noise: np.ndarray

    def add_to(self, metrics: StandardMetrics) -> None:
        probs, label, predicted, weight = map(
            torch.from_numpy, (self.probs, self.label, self.predicted, self.weight)
        )
        metrics.update(probs, label, predicted, weight, self.event)


class TestMetrics:
    """The standard metrics and, with a calibration, the scaled ones and the sets' coverage."""

    def __init__(
        self,
        config: TaskConfig,
        classes: Sequence[str],
        calibration: Calibration | None,
        *,
        each_class: bool = False,
    ) -> None:
        self.config, self.calibration = config, calibration
        self.raw = StandardMetrics(classes, each_class=each_class)
        self.coverage = {config.conformal.kind: Coverage(classes)} if calibration else {}
        self._scaled = {name: StandardMetrics(classes) for name in self._scalings}
        self._waiting: list[list[np.ndarray]] = []
        self._rows = 0

    @property
    def _scalings(self) -> Mapping[str, Any]:
        return self.calibration.scalings if self.calibration else {}

    def add(self, batch: BatchPrediction) -> None:
        columns = [
            each.numpy() for each in (batch.probs, batch.label, batch.predicted, batch.event)
        ]
        weight = checked_weights(batch.weight, len(batch.label))
        scored = (columns[1] >= 0) & (weight > 0)
        self._waiting.append([each[scored] for each in (*columns, weight, event_noise(columns[3]))])
        self._rows += int(scored.sum())
        if self._rows >= _ROWS_AT_A_TIME:
            self.flush()

    def flush(self) -> None:
        waiting, rows, self._waiting, self._rows = self._waiting, self._rows, [], 0
        if rows:
            self.update(ScoredRows(*map(np.concatenate, zip(*waiting, strict=True))))

    def update(self, rows: ScoredRows) -> None:
        rows.add_to(self.raw)
        for name, scaling in self._scalings.items():
            scaled = scaling(rows.probs)
            # A temperature changes no answer, and so leaves a vote standing.
            answer = rows.predicted if name == "temperature" else scaled.argmax(axis=1)
            self.update_scaled(name, rows._replace(probs=scaled, predicted=answer))
        for kind, coverage in self.coverage.items():
            assert self.calibration
            sets = self.calibration.sets[kind](rows.probs, rows.noise)
            coverage.add(sets, rows.label, rows.event, rows.weight)

    def update_scaled(self, name: str, rows: ScoredRows) -> None:
        """Add items as the scaling called `name` leaves them."""
        rows.add_to(self._scaled[name])

    def compute(self) -> dict[str, Any]:
        """Return the metrics under their keys in `metrics.json`."""
        self.flush()
        metrics, settings = self.raw.compute(), self.config.conformal
        if calibration := self.calibration:
            metrics |= {name: each.compute() for name, each in self._scaled.items()}
            metrics["temperature"]["value"] = calibration.scalings["temperature"].temperature
            # Robust training fits the sets on a mixture of detectors, and tests on one of them.
            is_like_held_out = not (self.config.shift.strengths() or self.config.detector.vary)
            metrics["conformal"] = {
                "level": calibration.level,
                "score": settings.score,
                "per_class": settings.per_class,
                "guaranteed": calibration.guaranteed and is_like_held_out,
                "events": calibration.events,
            } | self.coverage[settings.kind].result()
        return metrics


def logged_values(metrics: Mapping[str, Any], prefix: str = "test/") -> dict[str, Any]:
    """Return the scalar values, without strings and lists, with nested keys joined by slashes."""
    flat: dict[str, Any] = {}
    for name, value in sorted(metrics.items()):
        if isinstance(value, dict):
            flat |= logged_values(value, f"{prefix}{name}/")
        elif not isinstance(value, str | list):
            flat[prefix + name] = value
    return flat
