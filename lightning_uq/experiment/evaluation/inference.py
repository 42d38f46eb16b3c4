"""Runs `Trainer.predict` on every rank, and hands the outputs to rank 0 in order."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.training.costs import Cost, Meter
from lightning_uq.experiment.training.trainer import UsualSigterm, quiet_trainer
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime import ranks
from lightning_uq.runtime.processes.memory import collect_if_grown
from lightning_uq.tasks.module.inference import is_empty

Listener = Callable[[Any], None]


def predict_batches(
    config: Config,
    module: LightningModule,
    batches: Iterable[Any],
    *listeners: Listener,
    cost: Cost | None = None,
    reduce: Callable[[Any], Any] | None = None,
    after_batch: Callable[[int], None] = lambda index: None,
) -> None:
    """Call the listeners on rank 0 with the output of each batch that has any. Call on every rank.

    Args:
        config: The devices and precision to use.
        module: Its `predict_step` gives the outputs.
        batches: This rank's, in the order of an `EvalSampler`.
        listeners: What to do with each output.
        cost: Where to add the time and memory of the steps.
        reduce: What each rank makes of an output before sending it. By default, `without_samples`.
        after_batch: Called on every rank with a batch's index, once the listeners have had it.
    """
    collect_if_grown()
    size = config.data.test_batch_size or config.data.batch_size
    gather = _GatherOutputs(listeners, reduce or without_samples, Meter(module, cost), size)
    callbacks = [gather, _AfterBatch(after_batch), UsualSigterm()]
    # `computing` has set torch's deterministic mode. Lightning's way would import torch's compiler.
    modes: Any = {
        "deterministic": None,
        "benchmark": False if config.trainer.deterministic else None,
    }
    with (
        quiet_trainer(config, callbacks=callbacks, enable_checkpointing=False, **modes) as trainer,
        gather.step,
    ):
        trainer.predict(module, iter(batches), return_predictions=False)


class _GatherOutputs(Callback):
    def __init__(
        self, listeners: Iterable[Listener], reduce: Callable[[Any], Any], meter: Meter, size: int
    ) -> None:
        self._listeners, self._reduce, self._meter, self._size = listeners, reduce, meter, size
        self.step = ExitStack()

    def on_predict_batch_start(self, trainer: Trainer, module: Any, batch: Any, *_: Any) -> None:
        if not is_empty(batch):
            events = len(batch.event.unique_consecutive())
            self.step.enter_context(self._meter.step(events / self._size))

    def on_predict_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self.step.close()
        own = None if outputs is None or is_empty(batch) else self._reduce(outputs)
        # What a listener creates outlives the loop, and so must not be an inference tensor.
        with torch.inference_mode(False):
            for output in filter(None, ranks.gather(own)):
                for listener in self._listeners:
                    listener(output)


class _AfterBatch(Callback):
    def __init__(self, function: Callable[[int], None]) -> None:
        self._function = function

    def on_predict_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self._function(index)


def without_samples(prediction: BatchPrediction) -> BatchPrediction:
    return replace(prediction, samples=None).cpu()


def file_columns(batch: BatchPrediction, locate: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Return the columns that identify the rows of a predictions file."""
    file, entry = locate(batch.event.numpy())
    known = {name: getattr(batch, name).numpy() for name in ("label", "item", "energy")}
    return batch.source_columns() | known | {"file": file, "event": entry}


def item_arrays(batch: BatchPrediction, *, with_energy: bool = True) -> ItemArrays:
    names = ("probs", "label", "predicted", "event", "aleatoric", "epistemic")
    partial = {n: (e.probs.numpy(), e.predicted.numpy()) for n, e in batch.by_sample_count.items()}
    energy = batch.energy.numpy() if with_energy else None
    weight = None if batch.weight is None else batch.weight.numpy()
    columns = {name: getattr(batch, name).numpy() for name in names}
    return ItemArrays(**columns, energy=energy, earlier=partial, weight=weight)
