"""Every setting, with its type, default and rule. Most sections live beside their code."""

import re
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from functools import cache
from typing import Any

from lightning_uq.calibration.fitted import ESTIMATE, PriorConfig
from lightning_uq.calibration.priors import checked_shares
from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.config.trainer import TrainerConfig
from lightning_uq.metrics.working_point import background_weights
from lightning_uq.results.curves import TARGET_ACCURACY
from lightning_uq.results.dropout import DuqConfig
from lightning_uq.runtime.settings import (
    at_least,
    between,
    choice,
    from_dict,
    optional,
    positive,
    validated_field,
)
from lightning_uq.selection.definition import SelectConfig
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import Strategy, sections_of
from lightning_uq.tasks import TASKS, EventTask
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.config import TaskConfig, dropout_rate


@dataclass
class WandbConfig:
    mode: str = choice("auto", "auto", "offline", "online", "disabled")
    project: str = validated_field(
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
class CheckpointConfig:
    every_seconds: float = optional(at_least(60.0, 0))


@dataclass
class SlurmConfig:
    partition: str | None = None
    account: str | None = None
    minutes: int = at_least(240, 1)
    cores: int | None = optional(at_least(None, 1))
    memory_gb: int | None = at_least(None, 1)
    options: list[str] | None = validated_field(
        None,
        lambda options: all(re.fullmatch(r"[a-z][a-z-]*(=.+)?", each) for each in options),
        "a list of sbatch's long options without their dashes, such as [qos=normal,exclusive]",
    )
    setup: list[str] | None = None
    wait: bool = True


@dataclass
class ReportConfig:
    enabled: bool = True
    target_accuracy: float = validated_field(
        TARGET_ACCURACY, lambda share: 0 < share <= 1, "a fraction above 0, such as 0.99"
    )


@dataclass
class OodConfig:
    path: list[str] | None = None
    items: str = choice("auto", "auto", "all")


@dataclass
class Config(TaskConfig):
    """The settings that all tasks share. `schema_for` adds those of a task and the methods."""

    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    ood: OodConfig = field(default_factory=OodConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    select: SelectConfig = field(default_factory=SelectConfig)
    duq: DuqConfig = field(default_factory=DuqConfig)
    launch: LaunchConfig = field(default_factory=LaunchConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __reduce__(self) -> tuple[Any, ...]:
        # A task's schema is made at run time, so another process cannot import it by name.
        return _restored, (self.task, asdict(self))


def _restored(task: str, values: dict[str, Any]) -> Config:
    if values["method"] not in STRATEGIES:
        raise _not_in_this_process("method", values["method"])
    return from_dict(schema_for(task), values)


def schema_for(task: str) -> type[Config]:
    if task not in TASKS:
        raise _not_in_this_process("task", task)
    return _schema(TASKS[task], tuple(STRATEGIES.values()))


def _not_in_this_process(kind: str, name: str) -> InputError:
    return InputError(
        f"the {kind} {name} is not known in this process. If it is defined in a notebook, move it "
        "to a file, or use launch.parallel=0 and one device."
    )


@cache
def _schema(task: type[Task], strategies: tuple[type[Strategy], ...]) -> type[Config]:
    shared, sections = {each.name for each in fields(Config)}, dict(task.sections)
    if taken := sections.keys() & shared:
        raise InputError(f"{task.__name__}.sections has '{min(taken)}', which all tasks have")
    for strategy in strategies:
        own = sections_of(strategy)
        if taken := own.keys() & (shared | task.sections.keys()):
            raise InputError(
                f"{strategy.__name__}.sections has '{min(taken)}', which is already a setting of "
                f"the task {task.task}. Rename it."
            )
        sections |= own
    method = choice("deterministic", *(strategy.method for strategy in strategies))
    added = [(name, kind, field(default_factory=kind)) for name, kind in sections.items()]
    return make_dataclass("Config", [("method", str, method), *added], bases=(Config,))


def check_together(config: Config) -> None:
    """Refuse values that are each possible, but not with one another."""
    data = config.data
    if data.val_fraction + data.test_fraction + (data.calibration_fraction or 0) >= 1:
        raise InputError(
            "data.val_fraction and data.test_fraction must add up to less than 1, with any "
            "data.calibration_fraction"
        )
    size, seeds = config.ensemble.size, config.ensemble.seeds
    if size is not None and seeds is not None and size != len(seeds):
        raise InputError(f"ensemble.size is {size}, but ensemble.seeds is {seeds}. Set only one.")
    if STRATEGIES[config.method].needs_dropout and dropout_rate(config) == 0:
        raise InputError(f"method={config.method} needs model.dropout above 0")
    if config.optim.algorithm == "muon" and not hasattr(vars(config).get("model"), "engine"):
        raise InputError(
            f"optim.algorithm=muon is for sparse convolutions, and {config.task} has none. "
            "Use adamw."
        )
    if config.freeze and not config.init_from:
        raise InputError("freeze needs init_from=RUN. Without it, the frozen weights stay random.")
    config.shift.check()
    _settle_detector(config)
    _settle_classes(config)


def _settle_detector(config: Config) -> None:
    if not config.detector.is_ideal and not issubclass(TASKS[config.task], EventTask):
        raise InputError(f"detector.preset needs LArTPC events, but {config.task} has arrays")
    config.detector.settle()
    if config.detector.draws and (shifts := config.shift.strengths()):
        raise InputError(f"detector.draws cannot be combined with shift.{min(shifts)}")


def _settle_classes(config: Config) -> None:
    """Check the classes that settings name, and spell and order them as the task does."""
    classes, data, duq = TASKS[config.task].classes, config.data, config.duq

    def spelt(key: str, name: str) -> str:
        for each in classes:
            if each.lower() == name.lower():
                return each
        raise InputError(
            f"{key} must name a class of {config.task} ({', '.join(classes)}), not '{name}'. "
            f"Did you mean '{nearest(name.lower(), classes)}'?"
        )

    left_out = {spelt("data.leave_out", name) for name in data.leave_out or ()}
    data.leave_out = [name for name in classes if name in left_out] or None
    if len(classes) - len(left_out) < 2:
        raise InputError("data.leave_out must leave two or more classes to train on")
    if str(config.prior.shares).lower() == ESTIMATE:
        config.prior.shares = ESTIMATE
    elif config.prior.shares is not None:
        checked_shares(config.prior.shares, classes, f"prior.shares, unless it is '{ESTIMATE}',")
    if duq.signal is not None:
        duq.signal = spelt("duq.signal", duq.signal)
        try:
            background_weights(len(classes), classes.index(duq.signal), duq.fractions)
        except InputError as error:
            raise InputError(f"duq.fractions: {error}") from error
