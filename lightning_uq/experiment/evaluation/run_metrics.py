"""The content of a run's `metrics.json` and `calibration.json`."""

from typing import Any

import numpy as np

from lightning_uq.calibration.coverage import Coverage
from lightning_uq.calibration.fitted import Calibration
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.mixture import MIXED, Structure
from lightning_uq.experiment.runs import Mixture, Model
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.module.test_metrics import TestMetrics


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
        self._entropy = 0.0

    def add(self, batch: BatchPrediction) -> None:
        self._entropy += batch.entropy.numpy()[batch.label.numpy() >= 0].sum()
        if self._structure:
            self._structure.add(batch)
        super().add(batch)

    def update(
        self,
        probs: np.ndarray,
        label: np.ndarray,
        predicted: np.ndarray,
        event: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        super().update(probs, label, predicted, event, noise)
        for level, coverages in self._higher.items():
            assert self.calibration
            for kind, sets in self.calibration.higher_sets[level].items():
                coverages[kind].add(sets(probs, noise), label, event)

    def update_scaled(
        self, name: str, probs: np.ndarray, label: np.ndarray, answer: np.ndarray, event: np.ndarray
    ) -> None:
        super().update_scaled(name, probs, label, answer, event)
        if name in self._bootstraps:
            self._bootstraps[name].add(ItemArrays(probs, label, answer, event))

    @property
    def mean_entropy(self) -> float:
        self.flush()
        return float(self._entropy / self.raw.items)

    def compute(self) -> dict[str, Any]:
        config, model = self.config, self._model
        method = MIXED if isinstance(model, Mixture) else config.method
        run = {"task": config.task, "method": method, "seed": config.seed, "members": len(model)}
        metrics = run | super().compute()
        if self._structure:
            metrics["structure"] = self._structure.result()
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
