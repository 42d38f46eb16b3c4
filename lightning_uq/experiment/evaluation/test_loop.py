"""Tests a trained model, and writes a run's results. Call these functions on every rank."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import fit_calibration, warn_of
from lightning_uq.experiment.evaluation.checkpoint import TestCheckpoint
from lightning_uq.experiment.evaluation.inference import file_columns, item_arrays, predict_batches
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.run_metrics import RunMetrics
from lightning_uq.experiment.evaluation.run_record import save_splits
from lightning_uq.experiment.runs import Model
from lightning_uq.experiment.training.costs import Cost
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.displays import EventDisplays
from lightning_uq.results.entropy_cuts import EntropyCuts
from lightning_uq.results.entropy_parts import EntropyParts
from lightning_uq.results.failures.mistakes import Mistakes
from lightning_uq.results.prediction_file import write_predictions
from lightning_uq.results.run_folder import CALIBRATION, FIRST_CALIBRATION
from lightning_uq.results.summary import Summariser
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import RESUME, to_jsonable, write_json
from lightning_uq.runtime.processes.provenance import provenance
from lightning_uq.runtime.progress import progress
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import DEPOSITED_ENERGY


def run_test(
    config: Config,
    model: Model,
    data: EventDataModule,
    *listeners: Callable[[BatchPrediction], None],
) -> None:
    """Call the listeners on rank 0 with the prediction for each batch of the test split."""
    batches = progress(data.in_order(data.split.test), label="testing", unit="batch")
    predict_batches(config, build_module(config, model), batches, *listeners)


def measure(
    config: Config,
    model: Model,
    data: EventDataModule,
    calibration: Calibration | None = None,
    *listeners: Callable[[BatchPrediction], None],
) -> dict[str, Any]:
    """Return the content of `metrics.json`, for the test split of `data`."""
    results = RunMetrics(config, model, calibration)
    parts = EntropyParts()
    run_test(config, model, data, results.add, parts.add, *listeners)
    return ranks.broadcast(results.compute() | parts.result() if ranks.is_global_zero() else None)


def save_results(
    folder: Path, config: Config, model: Model, data: EventDataModule
) -> dict[str, Any]:
    """Calibrate, test, write the results in `folder`, and return the cost of testing.

    If it is killed, the next call goes on from the last checkpoint in the subfolder `RESUME`.
    """
    checkpoint = TestCheckpoint(config, folder / RESUME, model)
    task, cost = TASKS[config.task], Cost()
    cuts = {name: EntropyCuts(len(task.classes)) for name in ("validation_cuts", "held_out_cuts")}

    def count_cuts(batch: BatchPrediction, is_validation: bool) -> None:
        rows = item_arrays(batch).labelled()
        cuts["held_out_cuts"].add(rows)
        if is_validation:
            cuts["validation_cuts"].add(rows)

    checkpoint.keep(cuts=cuts, cost=cost)
    fit = partial(fit_calibration, on_held_out=count_cuts, checkpoint=checkpoint)
    calibration = checkpoint.once("calibration", partial(fit, config, model, data, folder))
    data = data.shifted(config.shift)
    module, loader = build_module(config, model), data.in_order(data.split.test)
    if not ranks.is_global_zero():
        checkpoint.predict("testing", module, loader)
        return {}

    warn_of(calibration, config)
    results = RunMetrics(config, model, calibration, in_full=True)
    summariser, displays = Summariser(task.classes), EventDisplays()
    mistakes = Mistakes(task.classes)
    files = [file.path for file in data.files]
    with write_predictions(folder / "predictions.h5", classes=task.classes, files=files) as writer:

        def keep(batch: BatchPrediction) -> None:
            columns = file_columns(batch, data.dataset.locate)
            writer.append(batch, **columns)
            rows = item_arrays(batch, with_energy=task.variable == DEPOSITED_ENERGY)
            summariser.add(rows)
            mistakes.add(rows, columns)
            displays.add(rows, batch.item.numpy())

        checkpoint.keep(
            results=results, summariser=summariser, displays=displays, mistakes=mistakes
        )
        checkpoint.keep_rows("predictions", writer)
        checkpoint.predict("testing", module, loader, results.add, keep, cost=cost)
    write_json(folder / "metrics.json", results.compute())
    about = {"name": config.calibration.name or FIRST_CALIBRATION} | provenance()
    write_json(folder / CALIBRATION, about | results.calibration_record(), indent=None)
    save_splits(folder, data)
    summary = summariser.result() | {
        name: to_jsonable(each.result()) for name, each in cuts.items()
    }
    summary["mistakes"] = mistakes.result()
    write_json(folder / "summary.json", summary, indent=None)
    write_json(folder / "displays.json", displays.result(data.dataset.event_display), indent=None)
    return asdict(cost)
