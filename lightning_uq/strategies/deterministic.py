"""One network, trained on cross-entropy and read through softmax."""

from typing import Any

from torch import Tensor, nn

from lightning_uq.prediction import Prediction
from lightning_uq.strategies.base import Strategy


class Deterministic(Strategy):
    method = "deterministic"
    title = "Deterministic"

    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def predict(self, batch: Any) -> Prediction:
        return Prediction.from_probs(self.softmax(self.networks[0], batch))

    def softmax(self, network: nn.Module, batch: Any) -> Tensor:
        # In float32, confident answers all round to 1 and lose their order.
        return self.logits(network, batch).double().softmax(dim=1)
