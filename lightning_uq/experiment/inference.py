"""Trained weights, applied with one method to a stream of batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_uq import ranks
from lightning_uq.errors import InputError
from lightning_uq.experiment.assembly import module_class
from lightning_uq.experiment.costs import Cost, Meter
from lightning_uq.experiment.devices import this_device
from lightning_uq.experiment.schema import Config
from lightning_uq.prediction import Prediction
from lightning_uq.strategies import STRATEGIES
from lightning_uq.summary.rows import Rows
from lightning_uq.tasks import TASKS

Weights = Sequence[dict[str, Tensor]]

_HALF_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(frozen=True)
class Answers:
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

    def rows(self) -> Rows:
        prediction = self.prediction
        return Rows(
            prediction.probs.numpy(),
            self.label,
            prediction.predicted.numpy(),
            self.event,
            prediction.aleatoric.numpy(),
            prediction.epistemic.numpy(),
            self.energy,
            {n: (e.probs.numpy(), e.predicted.numpy()) for n, e in prediction.earlier.items()},
        )


def reseed(*numbers: int) -> None:
    """Make torch's random draws follow from these numbers alone."""
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


def infer(
    config: Config, weights: Weights, batches: Iterable[Any], cost: Cost | None = None
) -> Iterator[Answers]:
    """The answers to all ranks' batches, in order, on the first rank alone.

    Each rank gives its `InOrder` batches, or None for one with no item. Dropout is seeded by a
    batch's place among them all, so the number of ranks changes nothing.
    """
    module = module_class(TASKS[config.task], STRATEGIES[config.method])(config, len(weights))
    for network, state in zip(module.networks, weights, strict=True):
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise InputError("the saved weights do not fit the network of config.yaml") from error
    device, (rank, count) = this_device(config), ranks.place()
    module.to(device).eval()
    half = _HALF_TYPES.get(config.trainer.precision)
    # As in Lightning, a CPU takes bfloat16 for float16.
    half = torch.bfloat16 if half and device.type == "cpu" else half
    size = config.data.test_batch_size or config.data.batch_size
    meter = Meter(module, cost)
    for turn, batch in enumerate(batches):
        answers = None
        if batch is not None and batch.event[0] >= 0:
            known = [getattr(batch, name).numpy() for name in ("label", "event", "item", "energy")]
            reseed(config.seed, turn * count + rank)
            with (
                meter.step(len(batch.event.unique_consecutive()) / size),
                torch.inference_mode(),
                torch.autocast(device.type, half, enabled=bool(half)),
            ):
                prediction = module.predict_step(batch.to(device))
            answers = Answers(prediction.cpu(), *known)
        yield from filter(None, ranks.gather(answers))
