"""SWAG, the Gaussian of stochastic weight averaging (Maddox et al., 2019).

The deterministic network trains on at a constant learning rate, and K snapshots of its weights are
taken. With their mean θ, variances σ² and deviations D from the mean, the weights are drawn from
N(θ, s (diag(σ²) + Dᵀ D / (K − 1)) / 2). Each draw gets its own batch-norm statistics.
"""

import math
from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from lightning_uq.prediction import Prediction
from lightning_uq.strategies import (
    Deterministic,
    at_least,
    between,
    positive,
    register_strategy,
    resumable,
)


@dataclass
class SwagConfig:
    lr: float = positive(1e-3)
    epochs: int = at_least(3, 1)
    snapshots: int = between(20, 2, 1000)
    scale: float = at_least(1.0, 0)
    passes: int = between(20, 1, 1000)
    norm_batches: int = at_least(20, 1)


@register_strategy
class SWAG(Deterministic):
    """Trains the deterministic network further, and averages over draws of all its weights."""

    method = "swag"
    title = "SWAG"
    sections: ClassVar = {"swag": SwagConfig}
    testing_settings = ("aggregate",)
    reuses = Deterministic

    @classmethod
    def sample_count(cls, config: Any) -> int:
        return config.swag.passes

    def after_training(self, batches: Collection[Any]) -> dict[str, Tensor]:
        """Return the state dict of every draw, stacked, so that `predict` needs no data."""
        network, settings = self.networks[0], self.config.swag
        weights = [each for each in network.parameters() if each.requires_grad]
        self.train()
        snapshots = self._snapshots(weights, batches)
        # The same batches for every draw, so that the draws differ only in their weights.
        for_norms, states = list(islice(batches, settings.norm_batches)), []
        norms = [m for m in network.modules() if hasattr(m, "running_mean") and m.training]
        with torch.no_grad():
            for _ in range(settings.passes):
                parts = draw(snapshots, settings.scale).split([each.numel() for each in weights])
                for weight, part in zip(weights, parts, strict=True):
                    weight.copy_(part.view_as(weight))
                self._update_norms(norms, for_norms)
                states.append(deepcopy(network.state_dict()))
        return {name: torch.stack([state[name] for state in states]) for name in states[0]}

    def predict(self, batch: Any) -> Prediction:
        return self.pooled(self._draws(batch))

    def _snapshots(self, weights: list[nn.Parameter], batches: Collection[Any]) -> Tensor:
        settings, decay = self.config.swag, self.config.optim.weight_decay
        optimizer = torch.optim.AdamW(weights, settings.lr, weight_decay=decay)
        interval = math.ceil(settings.epochs * len(batches) / settings.snapshots)
        state: dict[str, Any] = {"network": self.networks[0], "optimizer": optimizer, "taken": []}
        for step, batch in resumable(batches, state, interval * settings.snapshots):
            scored = batch.label >= 0
            logits = self.logits(self.networks[0], batch)[scored]
            logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
            losses = self.item_losses(logits, batch.label[scored], 1.0)
            (losses.sum() / max(len(losses), 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
            if (step + 1) % interval == 0:
                state["taken"].append(parameters_to_vector(weights).detach())
        return torch.stack(state["taken"])

    def _update_norms(self, norms: list[Any], batches: list[Any]) -> None:
        """Average the statistics over the batches, with dropout off as it is in `predict`."""
        self.networks[0].eval()
        momenta = [norm.momentum for norm in norms]
        for count, batch in enumerate(batches if norms else (), start=1):
            for norm in norms:
                norm.training, norm.momentum = True, 1 / count
            self.logits(self.networks[0], batch)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def _draws(self, batch: Any) -> Iterator[Tensor]:
        network, stacked = deepcopy(self.networks[0]), self.fitted
        for values in zip(*stacked.values(), strict=True):
            network.load_state_dict(dict(zip(stacked, values, strict=True)))
            yield self.softmax(network, batch)


def draw(snapshots: Tensor, scale: float) -> Tensor:
    """Draw one weight vector from the Gaussian of the snapshots `[K, weights]`."""
    mean = snapshots.mean(dim=0)
    diagonal = snapshots.std(dim=0, correction=0) * torch.randn_like(mean)
    low_rank = torch.randn(len(snapshots)).to(mean) @ (snapshots - mean)
    return mean + math.sqrt(scale / 2) * (diagonal + low_rank / math.sqrt(len(snapshots) - 1))
