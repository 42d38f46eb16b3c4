"""Trained weights, applied with one method to a stream of batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.launch.devices import this_device
from lightning_uq.experiment.runs import Model
from lightning_uq.experiment.training.costs import Cost, Meter
from lightning_uq.experiment.training.trainer import reseed
from lightning_uq.metrics import significance
from lightning_uq.prediction import Prediction
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime import ranks

Result = TypeVar("Result")

_MOST_VALUES_FOR_SIGNIFICANCE = 2**25
_HALF_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(frozen=True)
class BatchPrediction:
    """One batch's prediction, and which items it is for. Events are numbered through all files."""

    prediction: Prediction
    label: np.ndarray
    event: np.ndarray
    item: np.ndarray
    energy: np.ndarray

    def columns(self, locate: Callable[[np.ndarray], Any]) -> dict[str, np.ndarray]:
        """For the predictions file. `locate` gives each event's file and entry."""
        file, entry = locate(self.event)
        known = {"label": self.label, "item": self.item, "energy": self.energy}
        return known | {"file": file, "event": entry}

    def rows(self, *, with_energy: bool = True) -> ItemArrays:
        prediction = self.prediction
        return ItemArrays(
            prediction.probs.numpy(),
            self.label,
            prediction.predicted.numpy(),
            self.event,
            prediction.aleatoric.numpy(),
            prediction.epistemic.numpy(),
            self.energy if with_energy else None,
            {
                n: (e.probs.numpy(), e.predicted.numpy())
                for n, e in prediction.by_sample_count.items()
            },
        )


def infer(
    config: Config,
    model: Model,
    batches: Iterable[Any],
    cost: Cost | None = None,
    *,
    with_significance: bool = False,
) -> Iterator[BatchPrediction]:
    """The answers to all ranks' batches, in order, on the first rank alone."""
    module = build_module(config, model)
    if with_significance:
        module.most_kept_values = _MOST_VALUES_FOR_SIGNIFICANCE
    size, meter = config.data.test_batch_size or config.data.batch_size, Meter(module, cost)

    def answer(batch: Any, device: torch.device) -> BatchPrediction:
        known = [getattr(batch, name).numpy() for name in ("label", "event", "item", "energy")]
        with meter.step(len(batch.event.unique_consecutive()) / size):
            prediction = module.predict_step(batch.to(device))
        prediction = prediction.cpu()
        if with_significance and prediction.by_sample_count:
            prediction.extras["significance"] = _significance(prediction, config.duq.centre)
        return BatchPrediction(replace(prediction, samples=None), *known)

    return on_batches(config, module, batches, answer)


def on_batches(
    config: Config,
    module: nn.Module,
    batches: Iterable[Any],
    work: Callable[[Any, torch.device], Result | None],
) -> Iterator[Result]:
    """What `work` makes of all ranks' batches, in order, on the first rank alone.

    Each rank gives its `EvalSampler` batches, or None for one with no item. Dropout is seeded by a
    batch's place among them all, so the number of ranks changes nothing.
    """
    device, (rank, count) = this_device(config), ranks.rank_and_world_size()
    module.to(device).eval()
    half = _HALF_TYPES.get(config.trainer.precision)
    # As in Lightning, a CPU takes bfloat16 for float16.
    half = torch.bfloat16 if half and device.type == "cpu" else half
    for turn, batch in enumerate(batches):
        result = None
        if batch is not None and batch.event[0] >= 0:
            reseed(config.seed, turn * count + rank)
            with torch.inference_mode(), torch.autocast(device.type, half, enabled=bool(half)):
                result = work(batch, device)
        yield from (each for each in ranks.gather(result) if each is not None)


def _significance(prediction: Prediction, centre: str) -> Tensor:
    """Of each item's own answer. It is NaN where the samples were too many to keep."""
    if prediction.samples is None:
        return torch.full_like(prediction.entropy, torch.nan)
    return torch.from_numpy(significance(prediction.samples, prediction.predicted, centre).z)
