"""Every setting, with its type, default and rule. Most sections live beside their code."""

import re
from dataclasses import dataclass, field, make_dataclass
from functools import cache

from lightning_uq.data.module import DataConfig
from lightning_uq.errors import InputError
from lightning_uq.settings import at_least, choice, positive, ruled
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import MethodConfig
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import OptimConfig

_ONE_DEVICE = "training on several devices is not supported"


@dataclass
class TrainerConfig:
    """Arguments of Lightning's Trainer."""

    accelerator: str = choice("auto", "auto", "cpu", "gpu", "cuda")
    devices: str = ruled(
        "1",
        lambda text: re.fullmatch(r"1|\[\d+\]", text) is not None,
        f"1, or one GPU's index such as [2] ({_ONE_DEVICE})",
    )
    num_nodes: int = ruled(1, lambda nodes: nodes == 1, f"1 ({_ONE_DEVICE})")
    strategy: str = ruled("auto", lambda name: name == "auto", f"auto ({_ONE_DEVICE})")
    precision: str = choice("32-true", "32-true", "32", "bf16-mixed", "16-mixed")
    max_epochs: int = at_least(25, 1)
    max_steps: int = ruled(
        -1, lambda steps: steps == -1 or steps > 0, "above 0, or -1 for no limit"
    )
    limit_train_batches: int | None = at_least(None, 1)
    accumulate_grad_batches: int = at_least(1, 1)
    gradient_clip_val: float | None = positive(None)
    deterministic: bool = True


@dataclass
class WandbConfig:
    mode: str = choice("auto", "auto", "offline", "online", "disabled")
    project: str = ruled(
        "lightning_uq",
        lambda name: re.fullmatch(r"[^/\\#?%:]{1,128}", name) is not None,
        r"1 to 128 characters, none of them / \ # ? % or :",
    )
    entity: str | None = None
    group: str | None = None


@dataclass
class Config(MethodConfig):
    """The settings that all tasks share. `schema_for` adds a task's own sections."""

    task: str = choice("mpv", *TASKS)
    method: str = choice("deterministic", *STRATEGIES)
    output: str = ruled("runs", bool, "a folder's name")
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)


@cache
def schema_for(task: str) -> type[Config]:
    sections = [
        (name, kind, field(default_factory=kind)) for name, kind in TASKS[task].sections.items()
    ]
    return make_dataclass("Config", sections, bases=(Config,))


def check_together(config: Config) -> None:
    """Refuse values that are each possible, but not with one another."""
    if config.data.val_fraction + config.data.test_fraction >= 1:
        raise InputError("data.val_fraction and data.test_fraction must add up to less than 1")
    size, seeds = config.ensemble.size, config.ensemble.seeds
    if size is not None and seeds is not None and size != len(seeds):
        raise InputError(f"ensemble.size is {size}, but ensemble.seeds is {seeds}. Set only one.")
    if STRATEGIES[config.method].needs_dropout and not vars(config)["model"].dropout:
        raise InputError(f"method={config.method} needs model.dropout above 0")
