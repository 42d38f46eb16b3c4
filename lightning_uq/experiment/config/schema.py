"""Every setting, with its type, default and rule. Most sections live beside their code."""

import re
from dataclasses import asdict, dataclass, field, fields, is_dataclass, make_dataclass
from functools import cache
from typing import Any

from lightning_uq.calibration.fitted import CalibrationConfig, ConformalConfig
from lightning_uq.errors import InputError, nearest
from lightning_uq.metrics.working_point import background_weights
from lightning_uq.results.curves import TARGET_ACCURACY
from lightning_uq.results.dropout import DuqConfig
from lightning_uq.runtime.settings import at_least, between, choice, positive, validated_field
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.config import TaskConfig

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
    devices: str = validated_field(
        "1",
        _are_devices,
        f"a count from 1 to {_MAX_DEVICES}, auto, or a list of different GPUs such as [0,2]",
    )
    num_nodes: int = between(1, 1, 4096)
    # Several devices always mean DDP. Lightning's names for it are accepted.
    strategy: str = choice("auto", "auto", "ddp", "ddp_spawn", "ddp_find_unused_parameters_true")
    precision: str = choice("32-true", "32-true", "32", "bf16-mixed", "16-mixed")
    max_epochs: int = at_least(25, 1)
    max_steps: int = validated_field(
        -1, lambda steps: steps == -1 or steps > 0, "above 0, or -1 for no limit"
    )
    limit_train_batches: int | None = at_least(None, 1)
    accumulate_grad_batches: int = at_least(1, 1)
    gradient_clip_val: float | None = positive(None)
    deterministic: bool = True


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
class SlurmConfig:
    partition: str | None = None
    account: str | None = None
    minutes: int = at_least(240, 3)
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
    """The settings that all tasks share. `schema_for` adds a task's own sections."""

    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    calibration: CalibrationConfig = field(default_factory=CalibrationConfig)
    conformal: ConformalConfig = field(default_factory=ConformalConfig)
    ood: OodConfig = field(default_factory=OodConfig)
    duq: DuqConfig = field(default_factory=DuqConfig)
    launch: LaunchConfig = field(default_factory=LaunchConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    report: ReportConfig = field(default_factory=ReportConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __reduce__(self) -> tuple[Any, ...]:
        # A task's schema is made at run time, so another process cannot import it by name.
        return _restored, (self.task, asdict(self))


def _restored(task: str, values: dict[str, Any], schema: Any = None) -> Any:
    default = (schema or schema_for(task))()
    for name, value in values.items():
        section = getattr(default, name)
        setattr(
            default, name, _restored(task, value, type(section)) if is_dataclass(section) else value
        )
    return default


def schema_for(task: str) -> type[Config]:
    if task not in TASKS:
        raise InputError(
            f"the task {task} is not known in this process. If it is defined in a notebook, move "
            "it to a file, or use launch.parallel=0 and one device."
        )
    return _schema(TASKS[task])


@cache
def _schema(task: type[Task]) -> type[Config]:
    if taken := task.sections.keys() & {each.name for each in fields(Config)}:
        raise InputError(f"{task.__name__}.sections has '{min(taken)}', which all tasks have")
    sections = [(name, kind, field(default_factory=kind)) for name, kind in task.sections.items()]
    return make_dataclass("Config", sections, bases=(Config,))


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
    config.shift.check()
    _settle_classes(config)


def dropout_rate(config: Config) -> float | None:
    """None for a user's task with no such setting."""
    return getattr(vars(config).get("model"), "dropout", None)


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
    if duq.signal is not None:
        duq.signal = spelt("duq.signal", duq.signal)
        try:
            background_weights(len(classes), classes.index(duq.signal), duq.fractions)
        except InputError as error:
            raise InputError(f"duq.fractions: {error}") from error
