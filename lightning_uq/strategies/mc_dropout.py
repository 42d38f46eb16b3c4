"""The mean of several passes with dropout left on (Koh et al., section 2.3)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from lightning_uq.prediction import Prediction
from lightning_uq.strategies.base import Member, MethodConfig
from lightning_uq.strategies.deterministic import Deterministic


class MCDropout(Deterministic):
    method = "mc_dropout"
    title = "MC dropout"
    testing_settings = ("aggregate", "mc_dropout")
    needs_dropout = True

    @classmethod
    def members(cls, config: MethodConfig) -> list[Member]:
        return [Member(Deterministic, config.seed)]

    @classmethod
    def sample_count(cls, config: MethodConfig) -> int:
        return config.mc_dropout.passes

    def predict(self, batch: Any) -> Prediction:
        with dropout_on(self.networks[0]) as network:
            passes = (self.softmax(network, batch) for _ in range(self.config.mc_dropout.passes))
            return self.pooled(passes)

    def passes(self, batch: Any, count: int, rows: Tensor) -> Tensor:
        """Probabilities `[count, rows, classes]` of some of the items, many passes at a time."""
        with dropout_on(self.networks[0]) as network:
            blocks = [block[:, rows] for block in self.pass_logits(network, batch, count)]
        return torch.cat(blocks).double().softmax(dim=2)


@contextmanager
def dropout_on(network: nn.Module) -> Iterator[nn.Module]:
    """Training mode everywhere but in batch norm, which keeps its learned statistics.

    Switching only the dropout layers on would miss dropout that is called as a function.
    """
    modes = {module: module.training for module in network.modules()}
    for module in modes:
        module.training = not isinstance(module, _NormBase)
    try:
        yield network
    finally:
        for module, training in modes.items():
            module.training = training
