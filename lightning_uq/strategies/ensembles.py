"""The mean of several deterministic networks (Koh et al., section 2.2)."""

from typing import Any

from lightning_uq.prediction import Prediction
from lightning_uq.strategies.base import Member, MethodConfig
from lightning_uq.strategies.deterministic import Deterministic

_PAPER_SIZE = 5


def member_seeds(config: MethodConfig) -> list[int]:
    """Return `ensemble.seeds`, or else the block of consecutive seeds that holds `seed`.

    Seeds 0 to 4 thus all name the same ensemble of five, and seeds 5 to 9 an independent one.
    """
    if config.ensemble.seeds is not None:
        return sorted(config.ensemble.seeds)
    size = config.ensemble.size or _PAPER_SIZE
    first = config.seed - config.seed % size
    return list(range(first, first + size))


class NaiveEnsemble(Deterministic):
    """An ensemble whose members differ only in their seed."""

    method = "naive_ensemble"
    title = "Naive ensemble"
    testing_settings = ("aggregate",)
    reuses = Deterministic
    is_ensemble = True
    resample = False

    @classmethod
    def members(cls, config: MethodConfig) -> list[Member]:
        return [Member(cls.trained_as(), seed, cls.resample) for seed in member_seeds(config)]

    def predict(self, batch: Any) -> Prediction:
        return self.pooled(self.softmax(network, batch) for network in self.networks)


class BootstrapEnsemble(NaiveEnsemble):
    """An ensemble in which each member also trains on its own fixed resample of the events."""

    method = "bootstrap_ensemble"
    title = "Bootstrap ensemble"
    resample = True
