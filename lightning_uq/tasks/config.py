"""The part of the config that the LightningModules and the LightningDataModule read."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lightning_uq.calibration.fitted import CalibrationConfig, ConformalConfig
from lightning_uq.data.loading.config import DataConfig
from lightning_uq.data.shifts import Shift
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.errors import InputError
from lightning_uq.runtime.files import read_json
from lightning_uq.runtime.settings import (
    at_least,
    choice,
    fraction,
    from_dict,
    optional,
    positive,
    validated_field,
)
from lightning_uq.strategies.base import MethodConfig

_CALIBRATION_FRACTION = 0.02


@dataclass
class OptimConfig:
    algorithm: str = optional(choice("adamw", "adamw", "muon"))
    lr: float = positive(5e-3)
    weight_decay: float = at_least(0.05, 0)
    warmup_fraction: float = fraction(0.05)
    patience: int = at_least(10, 1)


@dataclass
class TaskConfig(MethodConfig):
    """`load_config` returns a subclass, with the sections of the task, methods and runner."""

    task: str = "mpv"
    method: str = "deterministic"
    output: str = validated_field("runs", bool, "a folder's name")
    init_from: str | None = None
    freeze: list[str] | None = None
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    detector: DetectorConfig = field(default_factory=DetectorConfig)
    shift: Shift = field(default_factory=Shift)
    calibration: CalibrationConfig = field(default_factory=CalibrationConfig)
    conformal: ConformalConfig = field(default_factory=ConformalConfig)


def module_config(
    config: TaskConfig | Mapping[str, Any], sections: Mapping[str, type]
) -> TaskConfig:
    """Copy a config, or rebuild it from `hyperparameters`. Missing `sections` get their defaults.

    The copy is a plain `TaskConfig`, which any process can unpickle.
    """
    if isinstance(config, TaskConfig):
        copied = TaskConfig()
        vars(copied).update({name: section() for name, section in sections.items()})
        vars(copied).update(deepcopy(vars(config)))
        return copied
    if not isinstance(config, Mapping) or "task" not in config:
        raise InputError(f"config must be what `load_config` returns, not {config!r:.60}")
    rebuilt = from_dict(TaskConfig, config)
    for name, section in sections.items():
        setattr(rebuilt, name, from_dict(section, config.get(name, {})))
    for name in [name for name in config if name not in vars(rebuilt)]:
        setattr(rebuilt, name, SimpleNamespace(**config[name]))
    return rebuilt


def hyperparameters(config: TaskConfig) -> dict[str, Any]:
    """Return a config as plain values, which name no code to load and no other weights."""
    values = {
        name: dict(vars(each)) if isinstance(each, SimpleNamespace) else each
        for name, each in vars(config).items()
    }
    values |= {name: asdict(each) for name, each in values.items() if is_dataclass(each)}  # type: ignore[arg-type]
    values.get("trainer", {}).update(callbacks=None, logger=None)
    return values | {"init_from": None}


def input_settings(config: TaskConfig, sections: Iterable[str]) -> dict[str, Any]:
    """Return the keys of a task's `sections` that can change its inputs, with their values."""
    own = {name: asdict(getattr(config, name)) for name in sections if name != "model"}
    dotted = {f"{name}.{key}": each for name, values in own.items() for key, each in values.items()}
    return dotted | {
        "data.leave_out": config.data.leave_out,
        "detector.preset": config.detector.preset,
    }


def dropout_rate(config: TaskConfig) -> float | None:
    """Return `model.dropout`, or None for a user's task with no such setting."""
    return getattr(vars(config).get("model"), "dropout", None)


def output_folder(config: TaskConfig) -> Path:
    return Path(config.output).expanduser()


def cache_folder(config: TaskConfig) -> Path:
    return Path(config.data.cache or output_folder(config) / "cache").expanduser()


def calibration_fraction(config: TaskConfig) -> float:
    """Return `data.calibration_fraction`, or its default for this output folder.

    The networks in a folder of run format 1 trained on the calibration events too. There the
    default is 0, so that its sweeps train nothing again and a new method can be compared.
    """
    if config.data.calibration_fraction is not None:
        return config.data.calibration_fraction
    records = (output_folder(config) / "networks").glob("[!.]*/network.json")
    is_older = any("format_version" not in read_json(path) for path in records)
    return 0.0 if is_older else _CALIBRATION_FRACTION
