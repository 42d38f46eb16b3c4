"""The uncertainty methods, each a mixin that works with any task, and the way to add one."""

from lightning_uq.data.loading.resumable import resumable
from lightning_uq.runtime.settings import at_least, between, choice, fraction, positive
from lightning_uq.strategies.base import Member, Strategy
from lightning_uq.strategies.deterministic import Deterministic
from lightning_uq.strategies.ensembles import BootstrapEnsemble, NaiveEnsemble
from lightning_uq.strategies.evidential import EvidentialBR, EvidentialBrier, EvidentialMLL
from lightning_uq.strategies.mc_dropout import MCDropout
from lightning_uq.strategies.registry import STRATEGIES, register_strategy
from lightning_uq.strategies.variational import Variational

# isort: split
# These two import the names above from here, as a user's file would.
from lightning_uq.strategies.laplace import Laplace
from lightning_uq.strategies.swag import SWAG

__all__ = [
    "STRATEGIES",
    "SWAG",
    "BootstrapEnsemble",
    "Deterministic",
    "EvidentialBR",
    "EvidentialBrier",
    "EvidentialMLL",
    "Laplace",
    "MCDropout",
    "Member",
    "NaiveEnsemble",
    "Strategy",
    "Variational",
    "at_least",
    "between",
    "choice",
    "fraction",
    "positive",
    "register_strategy",
    "resumable",
]
