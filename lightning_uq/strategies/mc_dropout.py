"""The mean of several passes with dropout left on (Koh et al., section 2.3)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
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
            return Prediction.from_samples(passes, vote=self.config.aggregate == "vote")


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
