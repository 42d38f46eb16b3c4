"""The uncertainty methods, each a mixin that works with any task."""

from lightning_uq.strategies.base import Strategy
from lightning_uq.strategies.deterministic import Deterministic
from lightning_uq.strategies.ensembles import BootstrapEnsemble, NaiveEnsemble
from lightning_uq.strategies.evidential import EvidentialBR, EvidentialBrier, EvidentialMLL
from lightning_uq.strategies.mc_dropout import MCDropout
from lightning_uq.strategies.variational import Variational

__all__: list[str] = []

STRATEGIES: dict[str, type[Strategy]] = {
    strategy.method: strategy
    for strategy in (
        Deterministic,
        NaiveEnsemble,
        BootstrapEnsemble,
        MCDropout,
        EvidentialMLL,
        EvidentialBR,
        EvidentialBrier,
        Variational,
    )
}
