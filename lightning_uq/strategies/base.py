"""What a strategy is: a loss, the networks it needs, and how they make a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from lightning_uq.prediction import MOST_KEPT_VALUES, Prediction
from lightning_uq.runtime.settings import (
    MAX_SEED,
    at_least,
    between,
    choice,
    positive,
    validated_field,
)

MAX_MEMBERS = 1000
MAX_PASSES = 100_000


@dataclass
class EnsembleConfig:
    size: int | None = between(None, 1, MAX_MEMBERS)
    seeds: list[int] | None = validated_field(
        None,
        lambda seeds: (
            0 < len(set(seeds)) == len(seeds) <= MAX_MEMBERS
            and all(0 <= seed <= MAX_SEED for seed in seeds)
        ),
        f"a list of 1 to {MAX_MEMBERS:,} different seeds, each from 0 to {MAX_SEED:,}",
    )


@dataclass
class DropoutConfig:
    passes: int = between(20, 1, MAX_PASSES)


@dataclass
class EvidentialConfig:
    kl_weight: float = at_least(1.0, 0)
    anneal_fraction: float = at_least(1.0, 0)
    logit_scale: float = positive(10.0)


@dataclass
class VariationalConfig:
    prior_std: float = positive(1.0)
    initial_std: float = positive(0.003)
    kl_weight: float = at_least(1.0, 0)
    passes: int = between(20, 1, MAX_PASSES)


@dataclass
class MethodConfig:
    """The top-level settings that strategies read."""

    seed: int = between(0, 0, MAX_SEED)
    aggregate: str = choice("mean", "mean", "vote")
    ensemble: EnsembleConfig = field(default_factory=EnsembleConfig)
    mc_dropout: DropoutConfig = field(default_factory=DropoutConfig)
    evidential: EvidentialConfig = field(default_factory=EvidentialConfig)
    variational: VariationalConfig = field(default_factory=VariationalConfig)


@dataclass(frozen=True)
class Member:
    """A network that a method needs: the strategy that trains it, its seed and its data."""

    trained_as: type["Strategy"]
    seed: int
    resample: bool = False

    def __str__(self) -> str:
        return f"{self.trained_as.method}{' on a resample' * self.resample}, seed {self.seed}"


class Strategy(ABC):
    """A mixin for a task's LightningModule.

    Attributes:
        method: The value of the `method` setting.
        title: Its name in tables.
        training_settings: The keys or sections of `MethodConfig` that change its loss.
        testing_settings: Those that change only its predictions.
        is_ensemble: Whether it spans seeds.
        needs_dropout: Whether it is meaningless at a dropout rate of 0.
        has_fixed_weights: Whether each weight is one number, the same in all passes.
    """

    method: ClassVar[str]
    title: ClassVar[str]
    training_settings: ClassVar[tuple[str, ...]] = ()
    testing_settings: ClassVar[tuple[str, ...]] = ()
    is_ensemble: ClassVar[bool] = False
    needs_dropout: ClassVar[bool] = False
    has_fixed_weights: ClassVar[bool] = True

    most_kept_values = MOST_KEPT_VALUES

    # The task provides these.
    config: MethodConfig
    networks: nn.ModuleList
    logits: Callable[[nn.Module, Any], Tensor]
    pass_logits: Callable[[nn.Module, Any, int], Iterator[Tensor]]

    @classmethod
    def members(cls, config: MethodConfig) -> list[Member]:
        return [Member(cls, config.seed)]

    @classmethod
    def sample_count(cls, config: MethodConfig) -> int:
        """How many members or passes make one prediction."""
        return len(cls.members(config))

    def adapt(self, network: nn.Module) -> nn.Module:
        """The task's network, as this method needs it."""
        return network

    def penalty(self) -> Tensor | float:
        """What is added, once, to the summed loss of all training items."""
        return 0.0

    def validate(self, batch: Any) -> Prediction:
        """The prediction that chooses the weights, which no testing setting may change."""
        return self.predict(batch)

    def pooled(self, samples: Iterable[Tensor]) -> Prediction:
        vote = self.config.aggregate == "vote"
        return Prediction.from_samples(samples, vote=vote, most_kept=self.most_kept_values)

    @abstractmethod
    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        """The loss of each labelled item, when the share `progress` of training is done."""

    @abstractmethod
    def predict(self, batch: Any) -> Prediction:
        """The prediction for every item of a batch, with the module in evaluation mode."""
