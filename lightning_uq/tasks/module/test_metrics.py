"""The metrics of a test, accumulated over its batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import Calibration, event_noise
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.prediction import BatchPrediction
from lightning_uq.tasks.config import TaskConfig

# Updating the metrics has a fixed cost, which small batches would pay too often.
_ROWS_AT_A_TIME = 2**16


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
        scored = columns[1] >= 0
        self._waiting.append([each[scored] for each in (*columns, event_noise(columns[3]))])
        self._rows += int(scored.sum())
        if self._rows >= _ROWS_AT_A_TIME:
            self.flush()

    def flush(self) -> None:
        waiting, rows, self._waiting, self._rows = self._waiting, self._rows, [], 0
        if rows:
            self.update(*map(np.concatenate, zip(*waiting, strict=True)))

    def update(
        self,
        probs: np.ndarray,
        label: np.ndarray,
        predicted: np.ndarray,
        event: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        self.raw.update(*map(torch.from_numpy, (probs, label, predicted)))
        for name, scaling in self._scalings.items():
            scaled = scaling(probs)
            # A temperature changes no answer, and so leaves a vote standing.
            answer = predicted if name == "temperature" else scaled.argmax(axis=1)
            self.update_scaled(name, scaled, label, answer, event)
        for kind, coverage in self.coverage.items():
            assert self.calibration
            coverage.add(self.calibration.sets[kind](probs, noise), label, event)

    def update_scaled(
        self, name: str, probs: np.ndarray, label: np.ndarray, answer: np.ndarray, event: np.ndarray
    ) -> None:
        """Add items as the scaling called `name` leaves them."""
        self._scaled[name].update(*map(torch.from_numpy, (probs, label, answer)))

    def compute(self) -> dict[str, Any]:
        """Return the metrics under their keys in `metrics.json`."""
        self.flush()
        metrics, settings = self.raw.compute(), self.config.conformal
        if calibration := self.calibration:
            metrics |= {name: each.compute() for name, each in self._scaled.items()}
            metrics["temperature"]["value"] = calibration.scalings["temperature"].temperature
            metrics["conformal"] = {
                "level": calibration.level,
                "score": settings.score,
                "per_class": settings.per_class,
                "guaranteed": calibration.guaranteed and not self.config.shift.strengths(),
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
