"""The part of the config that the LightningModules and the LightningDataModule read."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lightning_uq.data.loading.config import DataConfig
from lightning_uq.data.shifts import Shift
from lightning_uq.runtime.settings import (
    at_least,
    choice,
    fraction,
    optional,
    positive,
    validated_field,
)
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import MethodConfig


@dataclass
class OptimConfig:
    algorithm: str = optional(choice("adamw", "adamw", "muon"))
    lr: float = positive(5e-3)
    weight_decay: float = at_least(0.05, 0)
    warmup_fraction: float = fraction(0.05)
    patience: int = at_least(10, 1)


@dataclass
class TaskConfig(MethodConfig):
    """`load_config` returns a subclass, which adds the task's own sections and the runner's."""

    task: str = "mpv"
    method: str = choice("deterministic", *STRATEGIES)
    output: str = validated_field("runs", bool, "a folder's name")
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    shift: Shift = field(default_factory=Shift)

    if TYPE_CHECKING:
        # A task's own sections, such as `model`, are added at run time.
        def __getattr__(self, section: str) -> Any: ...
