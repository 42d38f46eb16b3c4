"""The content of a run's `metrics.json` and `calibration.json`."""

from dataclasses import asdict
from typing import Any

import numpy as np

from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import PRIOR, Calibration
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.mixture import MIXED, Structure
from lightning_uq.experiment.runs import Mixture, Model
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.module.test_metrics import ScoredRows, TestMetrics


class RunMetrics(TestMetrics):
    """The metrics of `Trainer.test`, and with `in_full` those that only the report shows."""

    def __init__(
        self,
        config: Config,
        model: Model,
        calibration: Calibration | None,
        *,
        in_full: bool = False,
    ) -> None:
        task = TASKS[config.task]
        super().__init__(config, task.classes, calibration, each_class=task.reports_each_class)
        self._model = model
        self._bootstraps: dict[str, PoissonBootstrap] = {}
        self._higher: dict[str, dict[str, Coverage]] = {}
        if in_full and calibration:
            self._bootstraps = {name: PoissonBootstrap(task.classes) for name in self._scalings}
            self.coverage = {kind: Coverage(task.classes) for kind in calibration.sets}
            for level, sets in calibration.higher_sets.items():
                self._higher[level] = {kind: Coverage(task.classes) for kind in sets}
        self._structure = Structure(model) if isinstance(model, Mixture) else None
        self._entropy = self._weight = 0.0
        # At a prior: each class's summed probability, and the summed weight of its true items.
        self._class_totals = np.zeros((2, len(task.classes)))

    def add(self, batch: BatchPrediction) -> None:
        scored = batch.label.numpy() >= 0
        weight = checked_weights(batch.weight, len(scored))[scored]
        self._entropy += (batch.entropy.numpy()[scored] * weight).sum()
        self._weight += weight.sum()
        if self._structure:
            self._structure.add(batch)
        super().add(batch)

    def update(self, rows: ScoredRows) -> None:
        super().update(rows)
        for level, coverages in self._higher.items():
            assert self.calibration
            for kind, sets in self.calibration.higher_sets[level].items():
                coverages[kind].add(
                    sets(rows.probs, rows.noise), rows.label, rows.event, rows.weight
                )

    def update_scaled(self, name: str, rows: ScoredRows) -> None:
        super().update_scaled(name, rows)
        if name in self._bootstraps:
            self._bootstraps[name].add(as_item_arrays(rows))
        if name == PRIOR:
            true = np.bincount(rows.label, rows.weight, rows.probs.shape[1])
            self._class_totals += rows.weight @ rows.probs, true

    @property
    def mean_entropy(self) -> float:
        return float(self._entropy / self._weight)

    def compute(self) -> dict[str, Any]:
        if not self._weight:
            raise InputError("no tested item has both a label and a weight above 0")
        config, model = self.config, self._model
        method = MIXED if isinstance(model, Mixture) else config.method
        run = {"task": config.task, "method": method, "seed": config.seed, "members": len(model)}
        metrics: dict[str, Any] = run | super().compute()
        if self._structure:
            metrics["structure"] = self._structure.result()
        if self.calibration and self.calibration.prior:
            expected, true = self._class_totals.tolist()
            metrics[PRIOR] |= asdict(self.calibration.prior) | {"expected": expected, "true": true}
        return metrics

    def calibration_record(self) -> dict[str, Any]:
        self.flush()
        assert self.calibration
        with np.errstate(invalid="ignore", divide="ignore"):
            resampled = {name: each.deviations() for name, each in self._bootstraps.items()}
        return {
            "fit": self.calibration.record(),
            "sets": _results(self.coverage),
            "higher_sets": {level: _results(each) for level, each in self._higher.items()},
        } | to_jsonable(resampled)


def _results(coverages: dict[str, Coverage]) -> dict[str, Any]:
    return {kind: coverage.full_result() for kind, coverage in coverages.items()}


def as_item_arrays(rows: ScoredRows) -> ItemArrays:
    return ItemArrays(rows.probs, rows.label, rows.predicted, rows.event, weight=rows.weight)
