"""Every setting, with its type, default and rule. Most sections live beside their code."""

import re
from dataclasses import dataclass, field, make_dataclass
from functools import cache
from typing import Any

from lightning_uq.data.module import DataConfig
from lightning_uq.errors import InputError
from lightning_uq.report.building import TARGET_ACCURACY
from lightning_uq.settings import at_least, between, choice, positive, ruled
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import MethodConfig
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import OptimConfig

ALL_DEVICES = ("auto", "-1")
_MAX_DEVICES = 64


def _are_devices(text: str) -> bool:
    if re.fullmatch(r"\[[0-9]{1,3}(,[0-9]{1,3})*\]", text):
        indices = text[1:-1].split(",")
        return len(set(map(int, indices))) == len(indices)
    is_count = re.fullmatch(r"[0-9]{1,3}", text) and 1 <= int(text) <= _MAX_DEVICES
    return bool(is_count) or text in ALL_DEVICES


@dataclass
class TrainerConfig:
    """Arguments of Lightning's Trainer."""

    accelerator: str = choice("auto", "auto", "cpu", "gpu", "cuda")
    devices: str = ruled(
        "1",
        _are_devices,
        f"a count from 1 to {_MAX_DEVICES}, auto, or a list of different GPUs such as [0,2]",
    )
    num_nodes: int = between(1, 1, 4096)
    # Several devices always mean DDP. Lightning's names for it are accepted.
    strategy: str = choice("auto", "auto", "ddp", "ddp_spawn", "ddp_find_unused_parameters_true")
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
    timeout: float = positive(90.0)


@dataclass
class LaunchConfig:
    # A sum's last bits depend on the thread count, so a fixed one repeats on any machine size.
    threads: int = between(1, 0, 1024)
    parallel: int | None = between(None, 0, 10_000)


@dataclass
class SlurmConfig:
    partition: str | None = None
    account: str | None = None
    minutes: int = at_least(240, 3)
    memory_gb: int | None = at_least(None, 1)
    options: list[str] | None = ruled(
        None,
        lambda options: all(re.fullmatch(r"[a-z][a-z-]*(=.+)?", each) for each in options),
        "a list of sbatch's long options without their dashes, such as [qos=normal,exclusive]",
    )
    setup: list[str] | None = None
    wait: bool = True


@dataclass
class ReportConfig:
    enabled: bool = True
    target_accuracy: float = ruled(
        TARGET_ACCURACY, lambda share: 0 < share <= 1, "a fraction above 0, such as 0.99"
    )


@dataclass
class Config(MethodConfig):
    """The settings that all tasks share. `schema_for` adds a task's own sections."""

    task: str = choice("mpv", *TASKS)
    method: str = choice("deterministic", *STRATEGIES)
    output: str = ruled("runs", bool, "a folder's name")
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    launch: LaunchConfig = field(default_factory=LaunchConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __reduce__(self) -> tuple[Any, ...]:
        # A task's schema is made at run time, so another process cannot import it by name.
        return _blank, (self.task,), vars(self)


def _blank(task: str) -> Config:
    return schema_for(task)()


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
