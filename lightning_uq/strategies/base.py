"""The base class of the uncertainty methods: a loss, the networks to train, and a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

from lightning import LightningModule
from torch import Tensor, nn

from lightning_uq.errors import InputError
from lightning_uq.prediction import MOST_KEPT_VALUES, Prediction
from lightning_uq.runtime.settings import MAX_SEED, between, choice, validated_field

MAX_MEMBERS = 1000
MAX_PASSES = 100_000
# Besides these, any hook of a LightningModule may change how a network trains.
_TRAINING_HOOKS = (
    *("item_losses", "adapt", "penalty", "validate", "has_fixed_weights"),
    *("logits", "build_network"),
)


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
class MethodConfig:
    """The top-level settings that strategies read."""

    seed: int = between(0, 0, MAX_SEED)
    aggregate: str = choice("mean", "mean", "vote")
    ensemble: EnsembleConfig = field(default_factory=EnsembleConfig)

    if TYPE_CHECKING:
        # The `sections` of strategies and tasks, such as `model`, are added at run time.
        def __getattr__(self, section: str) -> Any: ...


@dataclass(frozen=True)
class Member:
    """A network that a method needs: the strategy that trains it, its seed, and its data."""

    trained_as: type["Strategy"]
    seed: int
    resample: bool = False

    def __str__(self) -> str:
        data = " on a resample" if self.resample else ""
        return f"{self.trained_as.method}{data}, seed {self.seed}"


class Strategy(ABC):
    """An uncertainty method, as a mixin that goes before a task: `class Model(MCDropout, Task)`.

    A subclass defines `item_losses` and `predict`, or inherits them from `Deterministic`.

    Attributes:
        method: The value of the `method` setting.
        title: Its name in tables.
        sections: Its own config sections, as dataclasses by name. They appear in `self.config`.
        testing_settings: The keys or sections that only `predict` reads, which `evaluate` may
            change. Every other key of `sections` is taken to change what is trained or fitted.
        reuses: The strategy whose trained network it reads, in place of training its own.
        is_ensemble: Whether it combines the networks of several seeds.
        needs_dropout: Whether it is meaningless at a dropout rate of 0.
        has_fixed_weights: Whether each weight is one number. If not, there is no weight decay.
    """

    method: ClassVar[str]
    title: ClassVar[str]
    sections: ClassVar[Mapping[str, type]] = {}
    testing_settings: ClassVar[tuple[str, ...]] = ()
    reuses: ClassVar[type["Strategy"] | None] = None
    is_ensemble: ClassVar[bool] = False
    needs_dropout: ClassVar[bool] = False
    has_fixed_weights: ClassVar[bool] = True

    most_kept_values = MOST_KEPT_VALUES

    # The task provides these.
    config: MethodConfig
    classes: ClassVar[tuple[str, ...]]
    networks: nn.ModuleList
    fitted: Mapping[str, Tensor]
    training_items: int
    logits: Callable[[nn.Module, Any], Tensor]
    features: Callable[[nn.Module, Any], Tensor]
    last_layer: Callable[[nn.Module], nn.Linear]
    repeated_logits: Callable[[nn.Module, Any, int], Iterator[Tensor]]
    pass_logits: Callable[[nn.Module, Any, int], Iterator[Tensor]]
    train: Callable[[], Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        used, *others = [b for b in cls.__mro__ if issubclass(b, Strategy) and "predict" in vars(b)]
        if hidden := [each for each in others if not issubclass(used, each)]:
            raise InputError(
                f"{cls.__name__} would predict as {used.__name__} alone, and ignore "
                f"{hidden[0].__name__}. Define its `predict`, or average the runs of several "
                "seeds with `combine`."
            )

    @abstractmethod
    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Return the loss of each labelled item. `progress` rises from 0 to 1 during training."""

    @abstractmethod
    def predict(self, batch: Any) -> Prediction:
        """Return the prediction for every item of a batch. The module is in evaluation mode."""

    def validate(self, batch: Any) -> Prediction:
        """Return the prediction for the validation metrics, which no testing setting may change."""
        if not (self.reuses or self.testing_settings or self.fits_after_training()):
            return self.predict(batch)
        return Prediction.from_samples(self.softmax(each, batch) for each in self.networks)

    def adapt(self, network: nn.Module) -> nn.Module:
        """Return the task's network as this method needs it. It is called before training."""
        return network

    def penalty(self) -> Tensor | float:
        """Return a term that is added once to the summed loss of all training items."""
        return 0.0

    def after_training(self, batches: Collection[Any]) -> Mapping[str, Tensor]:
        """Fit something to the trained networks, and return it as tensors by name.

        They are saved with the model, and `predict` finds them in `self.fitted`. Each loop over
        `batches` is one epoch of training batches. The module is in evaluation mode, and any
        change to its weights is undone afterwards.
        """
        return {}

    def softmax(self, network: nn.Module, batch: Any) -> Tensor:
        # In float32, confident answers all round to 1 and lose their order.
        return self.logits(network, batch).double().softmax(dim=1)

    def pooled(self, samples: Iterable[Tensor]) -> Prediction:
        """Combine the probabilities `[items, classes]` of members or passes."""
        vote = self.config.aggregate == "vote"
        return Prediction.from_samples(samples, vote=vote, most_kept=self.most_kept_values)

    @classmethod
    def members(cls, config: MethodConfig) -> list[Member]:
        """Return the networks that the method needs."""
        return [Member(cls.trained_as(), config.seed)]

    @classmethod
    def sample_count(cls, config: MethodConfig) -> int:
        """Return how many members or passes make one prediction."""
        return len(cls.members(config))

    @classmethod
    def trained_as(cls) -> type["Strategy"]:
        """Return `reuses`, unless this class changes the training, and so needs its own network."""
        if cls.reuses is None:
            return cls
        given = (*cls.reuses.__mro__, *LightningModule.__mro__)
        added = [base for base in cls.__mro__ if base not in given]
        tasks = [b for b in added if issubclass(b, LightningModule) and not issubclass(b, Strategy)]
        names = {name for base in added if base not in tasks for name in vars(base)}
        hooks = {name for name in dir(LightningModule) if not name.startswith("_")}
        return cls if names & {*_TRAINING_HOOKS, *hooks} else cls.reuses

    @classmethod
    def fits_after_training(cls) -> bool:
        return cls.after_training is not Strategy.after_training

    @classmethod
    def fixed_settings(cls) -> list[str]:
        """Return the sections or keys that are its own, and are not `testing_settings`."""
        keys = []
        for name, section in sections_of(cls).items():
            own = [f"{name}.{each.name}" for each in fields(section)]
            fixed = [key for key in own if not {name, key} & set(cls.testing_settings)]
            keys += [name] if fixed == own else fixed
        return keys


def sections_of(cls: type) -> dict[str, type]:
    """Return the config sections of a class and of all its bases."""
    declared = (vars(base).get("sections", {}) for base in reversed(cls.__mro__))
    return {name: section for sections in declared for name, section in sections.items()}
