"""Test trained weights with one method, a batch at a time."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lightning_uq import ranks
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.costs import Cost
from lightning_uq.experiment.inference import Answers, Weights, infer
from lightning_uq.experiment.schema import Config
from lightning_uq.files import write_json
from lightning_uq.metrics.collection import Scorecard
from lightning_uq.prediction import write_predictions
from lightning_uq.progress import progress
from lightning_uq.summary.curves import EntropyCuts
from lightning_uq.summary.highlights import Highlights
from lightning_uq.summary.summariser import Summariser, plain
from lightning_uq.tasks import TASKS


def measure(
    config: Config,
    weights: Weights,
    data: EventDataModule,
    on_batch: Callable[[Answers], None] = lambda answers: None,
    cost: Cost | None = None,
) -> dict[str, Any]:
    """The content of `metrics.json`, for the test split of `data`. Every rank takes part."""
    task = TASKS[config.task]
    card = Scorecard(task.classes, each_class=task.reports_each_class)
    batches = progress(data.test_dataloader(), label="testing", unit="batch")
    for answers in infer(config, weights, batches, cost):
        prediction = answers.prediction
        card.update(prediction.probs, torch.from_numpy(answers.label), prediction.predicted)
        on_batch(answers)
    run = {"task": config.task, "method": config.method, "seed": config.seed}
    return ranks.share(
        run | {"members": len(weights)} | card.compute() if ranks.is_first() else None
    )


def save_results(
    folder: Path, config: Config, weights: Weights, data: EventDataModule
) -> dict[str, Any]:
    """Write a run's metrics, predictions, summary and displays. Returns the cost of testing."""
    classes, cost = TASKS[config.task].classes, Cost()
    cuts = EntropyCuts(len(classes))
    batches = progress(data.val_dataloader(), label="choosing cuts", unit="batch")
    for answers in infer(config, weights, batches):
        cuts.add(answers.rows().labelled())
    if not ranks.is_first():
        measure(config, weights, data)
        return {}

    summariser, highlights = Summariser(classes), Highlights()
    files = [file.path for file in data.files]
    with write_predictions(folder / "predictions.h5", classes=classes, files=files) as writer:

        def keep(answers: Answers) -> None:
            writer.append(answers.prediction, **answers.columns(data.dataset.locate))
            rows = answers.rows()
            summariser.add(rows)
            highlights.add(rows, answers.item)

        metrics = measure(config, weights, data, keep, cost)
    write_json(folder / "metrics.json", metrics)
    summary = summariser.result() | {"validation_cuts": plain(cuts.result())}
    write_json(folder / "summary.json", summary, indent=None)
    write_json(folder / "displays.json", highlights.result(data.dataset.picture), indent=None)
    return asdict(cost)
