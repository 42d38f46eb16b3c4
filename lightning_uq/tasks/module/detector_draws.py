"""Splits each item's entropy three ways, from its predictions under draws of the detector."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from lightning_uq.detector.repeats import RepeatedBatch
from lightning_uq.prediction import BatchPrediction, Prediction
from lightning_uq.runtime.seeding import seeded


def predict_over_draws(
    predict: Callable[[Any], BatchPrediction], batch: RepeatedBatch, device: torch.device
) -> BatchPrediction:
    """Return the mean prediction over the draws, with `detector` among its `extras`.

    `aleatoric` and `epistemic` are their means over the draws. `detector` is the rest of the
    entropy: the mutual information between the class and the detector. An item that every draw
    erases keeps its nominal prediction.
    """
    # Every draw gets the same samples of the weights, so that their scatter is not the detector's.
    seed = int(torch.randint(2**31, ()))

    def columns_of(each: Any) -> tuple[BatchPrediction, torch.Tensor]:
        with seeded(seed, device):
            found = predict(each)
        return found, torch.column_stack([found.probs, found.aleatoric, found.epistemic])

    nominal, own = columns_of(batch.nominal)
    total, count = torch.zeros_like(own), torch.zeros_like(own[:, :1])
    for repeat, numbers in batch.repeats:
        rows = torch.from_numpy(numbers).to(own.device)
        is_there = (rows >= 0)[:, None]
        total += torch.where(is_there, columns_of(repeat)[1][rows], 0)
        count += is_there
    mean = torch.where(count > 0, total / count.clamp(min=1), own)
    whole, aleatoric, epistemic = Prediction.from_probs(mean[:, :-2]), mean[:, -2], mean[:, -1]
    return replace(
        nominal,
        probs=whole.probs.contiguous(),
        predicted=whole.predicted,
        entropy=whole.entropy,
        aleatoric=aleatoric,
        epistemic=epistemic,
        samples=None,
        earlier={},
        extras=nominal.extras | {"detector": (whole.entropy - aleatoric - epistemic).clamp(min=0)},
    )
