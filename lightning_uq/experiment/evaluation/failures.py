"""Tests a trained model, and also finds where it fails."""

from typing import Any

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.inference import file_columns, item_arrays
from lightning_uq.experiment.evaluation.test_loop import measure
from lightning_uq.experiment.runs import Model
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.failures.bins import check_columns, find_column
from lightning_uq.results.failures.collector import FailureOptions, collect_failures
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress
from lightning_uq.tasks import TASKS


def check_by_names(config: Config, data: EventDataModule, options: FailureOptions) -> None:
    """Refuse a name of `--by` that no test event has, without running the model."""
    names = set(_columns(BatchPrediction.empty(TASKS[config.task].classes), data))
    events = data.split.test[data.dataset.scored[data.split.test] > 0]
    # Events may differ in their columns, so only a wrong name reads them all.
    for event in progress(events.tolist(), label="finding the columns", unit="event"):
        if all(find_column(name, names) for name in options.by):
            return
        names.update(data.dataset.metadata_names(event))
    check_columns(options.by, names)


def measure_with_failures(
    config: Config,
    model: Model,
    data: EventDataModule,
    calibration: Calibration | None,
    options: FailureOptions,
) -> dict[str, Any]:
    """Return the keys of `metrics.json`, and any `by` and `mistakes`. Call it on every rank."""
    if not (options.by or options.mistakes):
        return measure(config, model, data, calibration)
    with collect_failures(TASKS[config.task].classes, options) as failures:

        def add(batch: BatchPrediction) -> None:
            scaled, sets = None, None
            if calibration and options.by:
                kinds = config.calibration.scaling, config.conformal.kind
                scaled, sets = calibration.apply(batch, *kinds)
            failures.add(item_arrays(batch), _columns(batch, data), sets=sets, scaled=scaled)

        metrics = measure(config, model, data, calibration, add)
        files = [file.path for file in data.files]
        return metrics | ranks.broadcast(failures.result(files) if ranks.is_global_zero() else None)


def _columns(batch: BatchPrediction, data: EventDataModule) -> dict[str, Any]:
    columns = file_columns(batch, data.dataset.locate)
    return {name: values for name, values in columns.items() if name != "label"}
