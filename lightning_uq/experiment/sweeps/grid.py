"""Expands a W&B sweep file's grid into configs, without a W&B server."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.config.loader import (
    build_config,
    flat_settings,
    holds_list,
    is_own_task,
    read_settings,
)
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.runtime.files.yaml_files import locate, read_yaml

_MAX_POINTS = 10_000
_WANDB_SETTINGS = {"project": "wandb.project", "entity": "wandb.entity", "name": "wandb.group"}
_KEYS = ("program", "command", "method", "metric", "parameters", "description", *_WANDB_SETTINGS)
_SWEEP_WIDE_KEYS = (
    *("output", "launch.", "slurm.", "report."),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
)
_SERVER_KEYS = ("early_terminate", "run_cap", "controller")


@dataclass(frozen=True)
class Grid:
    """A config for each grid point, the keys that vary, and the unparsed fixed settings."""

    configs: list[Config]
    varying: list[str]
    fixed: dict[str, Any]

    @property
    def columns(self) -> list[str]:
        return [key for key in self.varying if key not in ("task", "method", "seed")]


def load_grid(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Grid:
    path = locate("mpv" if is_own_task(file) else file, "sweeps")
    content = read_yaml(path)
    if is_own_task(file):
        content |= {"name": str(file), "command": ["--config", str(file)]}
    try:
        _check_keys(content)
        axes = _parse_axes(content["parameters"])
        config_file, arguments = _parse_command(content.get("command", []))
        beside = path.parent / config_file
        fixed = read_settings(beside if beside.is_file() else config_file)
        fixed |= _wandb_settings(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    fixed |= arguments
    for key, value in parse_overrides(overrides).items():
        axes[key] = value if isinstance(value, list) and not holds_list(key) else [value]
    if empty := [key for key, values in axes.items() if not values]:
        raise InputError(f"{empty[0]} has no values to sweep over")
    if (points := math.prod(map(len, axes.values()))) > _MAX_POINTS:
        raise InputError(f"the grid has {points:,} points, past the limit of {_MAX_POINTS:,}")

    configs = [
        build_config(fixed | dict(zip(axes, point, strict=True)))
        for point in product(*axes.values())
    ]
    seeds = sorted({config.seed for config in configs})
    flat = [flat_settings(config) for config in configs]
    varying = [key for key in axes if any(each.get(key) != flat[0].get(key) for each in flat)]
    for key in flat[0]:
        if key.startswith(_SWEEP_WIDE_KEYS) and any(each[key] != flat[0][key] for each in flat):
            raise InputError(f"{key} cannot be an axis, since a sweep has one for all its trials")
    for config in configs:
        if config.ensemble.seeds is None and config.ensemble.size is None:
            config.ensemble.seeds = seeds
    fixed |= {key: values[0] for key, values in axes.items() if key not in varying}
    return Grid(configs, varying, fixed)


def _check_keys(content: dict[str, Any]) -> None:
    if "task" in content:
        raise InputError("this is a config file, for `fit`. A sweep file has `parameters`.")
    for key in content:
        if key in _SERVER_KEYS:
            raise InputError(
                f"'{key}' needs a W&B server in charge. Use `wandb sweep` for this file."
            )
        if key not in _KEYS:
            raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, _KEYS)}'?")
    if str(content.get("method")).lower() != "grid":
        raise InputError(f"its search method must be `method: grid`, not {content.get('method')!r}")
    if "parameters" not in content:
        raise InputError("it has no `parameters`")


def _wandb_settings(content: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that `name`, `project` and `entity` stand for. Errors name the latter."""
    settings = {}
    for name, key in _WANDB_SETTINGS.items():
        if name not in content:
            continue
        if not isinstance(content[name], str):
            raise InputError(f"`{name}` must be one value, not {content[name]!r}")
        settings[key] = content[name]
        try:
            build_config({key: content[name]})
        except InputError as error:
            raise InputError(str(error).replace(key, f"`{name}`")) from error
    return settings


def _parse_axes(parameters: Any, prefix: str = "") -> dict[str, list[Any]]:
    if not isinstance(parameters, dict):
        raise InputError("`parameters` must map each setting to its `values` or `value`")
    axes: dict[str, list[Any]] = {}
    for name, given in parameters.items():
        match given:
            case {"values": list(values)} if given.keys() <= {"values", "distribution"}:
                found = {prefix + name: values}
            case {"value": value} if given.keys() <= {"value", "distribution"}:
                found = {prefix + name: [value]}
            case {"parameters": inner} if len(given) == 1:
                found = _parse_axes(inner, f"{prefix}{name}.")
            case _:
                raise InputError(
                    f"the parameter {prefix}{name} needs `values: [a, b]` or `value: a`"
                )
        if repeated := axes.keys() & found.keys():
            raise InputError(f"the parameter {min(repeated)} is set twice")
        axes |= found
    return axes


def _parse_command(command: Any) -> tuple[str, dict[str, Any]]:
    """Return the config file and the key=value overrides in a sweep file's `command`."""
    words = [str(word) for word in command] if isinstance(command, list) else []
    words = [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]
    if "--config" not in words[:-1]:
        raise InputError("its `command` must be a list with `--config` and then a config file")
    arguments = [word for word in words if "=" in word]
    return words[words.index("--config") + 1], parse_overrides(arguments)
