"""Test trained weights with one method, a batch at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_uq.data.module import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.assembly import module_class, quiet_trainer
from lightning_uq.experiment.schema import Config
from lightning_uq.metrics.classwise import ClassScores
from lightning_uq.metrics.collection import METRIC_KEYS, standard_metrics
from lightning_uq.prediction import PredictionWriter
from lightning_uq.progress import progress
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import Task


def measure(
    config: Config,
    weights: Sequence[dict[str, Tensor]],
    data: EventDataModule,
    writer: PredictionWriter | None = None,
) -> dict[str, Any]:
    """The content of `metrics.json`, for the test split of `data`."""
    module = module_class(TASKS[config.task], STRATEGIES[config.method])(config, len(weights))
    for network, state in zip(module.networks, weights, strict=True):
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise InputError("the saved weights do not fit the network of config.yaml") from error
    loader = data.test_dataloader()
    torch.manual_seed(config.seed)
    with progress(label="testing", unit="batch", total=len(loader)) as bar:
        scorer = _Scorer(module, data, writer, bar.update)
        with quiet_trainer(config, scorer) as trainer:
            trainer.predict(module, loader, return_predictions=False)
    values = scorer.metrics.compute()
    # The trainer's reference cycles would keep these large histograms alive, run after run.
    del scorer.metrics
    scores = {name: float(values[name]) for name in (*METRIC_KEYS, *values)}
    return {
        "task": config.task,
        "method": config.method,
        "seed": config.seed,
        "members": len(weights),
        "items": scorer.items,
    } | {name: None if math.isnan(score) else score for name, score in scores.items()}


class _Scorer(Callback):
    def __init__(
        self,
        task: Task,
        data: EventDataModule,
        writer: PredictionWriter | None,
        on_batch: Callable[[], Any],
    ) -> None:
        self.metrics = standard_metrics(len(task.classes))
        if task.reports_each_class:
            self.metrics.add_metrics({"classes": ClassScores(task.classes)})
        self.items = 0
        self._dataset, self._writer, self._on_batch = data.dataset, writer, on_batch

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        label = batch.label.cpu()
        self.metrics.update(outputs.probs.cpu(), label, outputs.predicted.cpu())
        self.items += int((label >= 0).sum())
        if self._writer:
            file, entry = self._dataset.locate(batch.event.numpy(force=True))
            item = batch.item.numpy(force=True)
            self._writer.append(outputs, label=label.numpy(), file=file, event=entry, item=item)
        self._on_batch()
