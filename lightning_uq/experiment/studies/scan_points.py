"""One point of a scan: a run's metrics on the test events, and what pairs them with another's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.run_metrics import RunMetrics, as_item_arrays
from lightning_uq.experiment.evaluation.test_loop import run_test
from lightning_uq.experiment.launch.devices import gpu_count, rank_count
from lightning_uq.experiment.runs import Model
from lightning_uq.experiment.studies.metric_errors import MetricErrors
from lightning_uq.metrics.event_errors import paired_change, sums_by_event
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.module.test_metrics import ScoredRows

_PAIRED = ("accuracy", "nll", "coverage")


class PairedSums:
    """Accumulates accuracy, NLL and coverage by event, for their changes between two tests."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._items = 0

    def add(self, rows: ItemArrays, is_covered: np.ndarray | None = None) -> None:
        """Add labelled items. All those of an event must come in one call."""
        weight, self._items = rows.weights, self._items + len(rows)
        found = {"accuracy": (rows.is_right, weight), "nll": (rows.nll, weight)}
        if is_covered is not None:
            # As in the guarantee, each event counts once.
            _, event, items = np.unique(rows.event, return_inverse=True, return_counts=True)
            found["coverage"] = is_covered, weight / items[event]
        for name, (values, counted) in found.items():
            sums = sums_by_event(rows.event, np.c_[values * counted, counted])
            self._sums[name] = self._sums.get(name, 0) + sums

    def changes_from(self, nominal: "PairedSums") -> dict[str, Any]:
        changes: dict[str, Any] = {
            f"{n}_change{end}": None for n in _PAIRED for end in ("", "_error")
        }
        for name, sums in self._sums.items():
            change, error = paired_change(nominal._sums[name], sums)
            if name != "nll" and self is not nominal:
                # That no item changed in these events does not show that none would in others.
                error = np.maximum(error, 1 / self._items)
            changes |= {f"{name}_change": change, f"{name}_change_error": error}
        return to_jsonable(changes)


@dataclass(frozen=True)
class Point:
    metrics: dict[str, Any]
    sums: PairedSums


class _MetricsWithErrors(RunMetrics):
    def __init__(self, config: Config, model: Model, calibration: Calibration | None) -> None:
        super().__init__(config, model, calibration)
        self.errors, self.sums = MetricErrors(TASKS[config.task].classes), PairedSums()

    def update(self, rows: ScoredRows) -> None:
        super().update(rows)
        items, is_covered = as_item_arrays(rows), None
        if self.calibration:
            sets = self.calibration.sets[self.config.conformal.kind](rows.probs, rows.noise)
            is_covered = sets[np.arange(len(items)), rows.label]
        self.errors.add(items)
        self.sums.add(items, is_covered)


def measure_point(
    config: Config, model: Model, data: EventDataModule, calibration: Calibration | None
) -> Point:
    """Test a model on the test split of `data`. Call it on every rank."""
    if calibration:
        temperature = calibration.scalings["temperature"]
        calibration = replace(calibration, scalings={"temperature": temperature})
    results = _MetricsWithErrors(config, model, calibration)
    run_test(config, model, data, results.add)
    if not ranks.is_global_zero():
        return ranks.broadcast(None)
    metrics = results.compute()
    sets = metrics.get("conformal", {})
    row = (
        {name: metrics[name] for name in ("items", "accuracy", "auroc", "ace", "nll")}
        | {"entropy": results.mean_entropy, "scaled_ace": metrics.get("temperature", {}).get("ace")}
        | {name: sets.get(name) for name in ("level", "coverage", "coverage_error", "size")}
        | results.errors.result(metrics["auroc"])
    )
    return ranks.broadcast(Point(row, results.sums))


def chosen_events(data: EventDataModule, count: int | None) -> EventDataModule:
    """Return the data with so many of its test events, drawn at random, or with all."""
    return data.testing_on(np.sort(np.random.RandomState(0).permutation(data.split.test)[:count]))


def workers_for(config: Config) -> int | None:
    """On the CPU the points run in parallel, one on each core unless `data.cache_workers` says."""
    return 1 if gpu_count(config) or rank_count(config) > 1 else config.data.cache_workers
