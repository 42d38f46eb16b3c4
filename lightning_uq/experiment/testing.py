"""Test a trained model, a batch at a time. Every rank takes part in each of these."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning_uq import ranks
from lightning_uq.calibration.fitted import Calibration
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.calibrating import fit_calibration, warn_of
from lightning_uq.experiment.costs import Cost
from lightning_uq.experiment.inference import Answers, infer
from lightning_uq.experiment.models import Model
from lightning_uq.experiment.results import Results
from lightning_uq.experiment.schema import Config
from lightning_uq.files import write_json
from lightning_uq.prediction import write_predictions
from lightning_uq.progress import progress
from lightning_uq.report.saved import CALIBRATION
from lightning_uq.summary.curves import EntropyCuts
from lightning_uq.summary.highlights import Highlights
from lightning_uq.summary.summariser import Summariser, plain
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import DEPOSITED_ENERGY


def run_test(
    config: Config,
    model: Model,
    data: EventDataModule,
    *listeners: Callable[[Answers], None],
    cost: Cost | None = None,
) -> None:
    """On the first rank, the listeners hear the answers for the test split of `data`."""
    batches = progress(data.test_dataloader(), label="testing", unit="batch")
    for answers in infer(config, model, batches, cost):
        for listener in listeners:
            listener(answers)


def measure(
    config: Config, model: Model, data: EventDataModule, calibration: Calibration | None = None
) -> dict[str, Any]:
    """The content of `metrics.json`, for the test split of `data`."""
    results = Results(config, model, calibration)
    run_test(config, model, data, results.add)
    return ranks.share(results.metrics() if ranks.is_first() else None)


def save_results(
    folder: Path, config: Config, model: Model, data: EventDataModule
) -> dict[str, Any]:
    """Write all of a run's results. Returns the cost of testing."""
    task, cost = TASKS[config.task], Cost()
    cuts = EntropyCuts(len(task.classes))
    calibration = fit_calibration(
        config, model, data, folder, on_validation=lambda each: cuts.add(each.rows().labelled())
    )
    data = data.shifted(config.shift)
    if not ranks.is_first():
        run_test(config, model, data)
        return {}

    warn_of(calibration, config)
    results = Results(config, model, calibration, in_full=True)
    summariser, highlights = Summariser(task.classes), Highlights()
    files = [file.path for file in data.files]
    with write_predictions(folder / "predictions.h5", classes=task.classes, files=files) as writer:

        def keep(answers: Answers) -> None:
            writer.append(answers.prediction, **answers.columns(data.dataset.locate))
            rows = answers.rows(with_energy=task.variable == DEPOSITED_ENERGY)
            summariser.add(rows)
            highlights.add(rows, answers.item)

        run_test(config, model, data, results.add, keep, cost=cost)
    write_json(folder / "metrics.json", results.metrics())
    write_json(folder / CALIBRATION, results.calibration_record(), indent=None)
    summary = summariser.result() | {"validation_cuts": plain(cuts.result())}
    write_json(folder / "summary.json", summary, indent=None)
    write_json(folder / "displays.json", highlights.result(data.dataset.picture), indent=None)
    return asdict(cost)
