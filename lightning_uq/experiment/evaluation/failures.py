"""Tests a trained model, and also finds where it fails. Call it on every rank."""

from typing import Any

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import file_columns, item_arrays
from lightning_uq.experiment.evaluation.test_loop import measure
from lightning_uq.experiment.runs import Model
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.failures.collector import FailureOptions, collect_failures
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS


def measure_with_failures(
    config: Config,
    model: Model,
    data: EventDataModule,
    calibration: Calibration | None,
    options: FailureOptions,
) -> dict[str, Any]:
    """Return the keys of `metrics.json`, and any `by` and `mistakes` that `options` asks for."""
    if not (options.by or options.mistakes):
        return measure(config, model, data, calibration)
    with collect_failures(TASKS[config.task].classes, options) as failures:

        def add(batch: BatchPrediction) -> None:
            scaled, sets = None, None
            if calibration and options.by:
                kinds = config.calibration.scaling, config.conformal.kind
                scaled, sets = calibration.apply(batch, *kinds)
            columns = file_columns(batch, data.dataset.locate)
            del columns["label"]
            failures.add(item_arrays(batch), columns, sets=sets, scaled=scaled)

        metrics = measure(config, model, data, calibration, add)
        files = [file.path for file in data.files]
        return metrics | ranks.broadcast(failures.result(files) if ranks.is_global_zero() else None)
