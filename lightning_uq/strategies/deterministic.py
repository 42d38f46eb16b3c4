"""One network, trained on cross-entropy and read through softmax."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_uq.networks.modes import dropout_on
from lightning_uq.prediction import Prediction
from lightning_uq.strategies.base import Strategy


class Deterministic(Strategy):
    """The baseline, and the base class of the methods that train on cross-entropy."""

    method = "deterministic"
    title = "Deterministic"

    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def predict(self, batch: Any) -> Prediction:
        return Prediction.from_probs(self.softmax(self.networks[0], batch))

    def passes(self, batch: Any, count: int, rows: Tensor) -> Tensor:
        """Return sampled probabilities `[count, rows, classes]` for `duq`, here by dropout."""
        with dropout_on(self.networks[0]) as network:
            blocks = [block[:, rows] for block in self.pass_logits(network, batch, count)]
        return torch.cat(blocks).double().softmax(dim=2)
