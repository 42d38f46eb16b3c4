"""The strategies by the name of their method."""

from typing import TypeVar

from lightning_uq.errors import InputError
from lightning_uq.runtime.user_code.registry import Registry
from lightning_uq.strategies.base import Strategy, sections_of
from lightning_uq.strategies.deterministic import Deterministic
from lightning_uq.strategies.ensembles import BootstrapEnsemble, NaiveEnsemble
from lightning_uq.strategies.evidential import EvidentialBR, EvidentialBrier, EvidentialMLL
from lightning_uq.strategies.mc_dropout import MCDropout
from lightning_uq.strategies.variational import Variational

StrategyClass = TypeVar("StrategyClass", bound=type[Strategy])

STRATEGIES: Registry[type[Strategy]] = Registry(
    "method",
    Deterministic,
    NaiveEnsemble,
    BootstrapEnsemble,
    MCDropout,
    EvidentialMLL,
    EvidentialBR,
    EvidentialBrier,
    Variational,
)


def register_strategy(strategy: StrategyClass) -> StrategyClass:
    """A class decorator that makes `method=NAME` known, also to the processes that this starts."""
    others = [
        each for name, each in STRATEGIES.known.items() if name != vars(strategy).get("method")
    ]
    for name, section in sections_of(strategy).items():
        if owners := [each for each in others if sections_of(each).get(name, section) != section]:
            raise InputError(
                f"{strategy.__name__}.sections has '{name}', as {owners[0].method} has. Rename it."
            )
    if "title" not in vars(strategy):
        # An inherited title would show it in tables as the method that it subclasses.
        strategy.title = getattr(strategy, "method", "")
    STRATEGIES.register(strategy)
    return strategy
