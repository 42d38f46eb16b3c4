"""A W&B sweep file's grid, expanded here so that no server is needed."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.config import build_config, flat_settings, holds_list, read_settings
from lightning_uq.experiment.schema import Config
from lightning_uq.experiment.settings_text import locate, parse_overrides, read_yaml

_MAX_POINTS = 10_000
_WANDB_SETTINGS = {"project": "wandb.project", "entity": "wandb.entity", "name": "wandb.group"}
_KEYS = ("program", "command", "method", "metric", "parameters", "description", *_WANDB_SETTINGS)
_SERVER_KEYS = ("early_terminate", "run_cap", "controller")


@dataclass(frozen=True)
class Grid:
    """The config of each point, and the keys besides task, method and seed that vary."""

    configs: list[Config]
    columns: list[str]


def load_grid(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Grid:
    path = locate(file, "sweeps")
    content = read_yaml(path)
    try:
        _check_keys(content)
        axes = _axes(content["parameters"])
        config_file, arguments = _command(content.get("command", []))
        beside = path.parent / config_file
        fixed = read_settings(beside if beside.is_file() else config_file)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    fixed |= {key: content[name] for name, key in _WANDB_SETTINGS.items() if name in content}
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
    if len({config.output for config in configs}) > 1:
        raise InputError("a sweep has one output folder, so output cannot be an axis")
    seeds = sorted({config.seed for config in configs})
    flat = [flat_settings(config) for config in configs]
    varying = [key for key in axes if any(each.get(key) != flat[0].get(key) for each in flat)]
    for config in configs:
        if config.ensemble.seeds is None and config.ensemble.size is None:
            config.ensemble.seeds = seeds
    return Grid(configs, [key for key in varying if key not in ("task", "method", "seed")])


def _check_keys(content: dict[str, Any]) -> None:
    if "task" in content:
        raise InputError("this is a config file, for `fit`. A sweep file has `parameters`.")
    for key in content:
        if key in _SERVER_KEYS:
            raise InputError(f"'{key}' needs a W&B server, and `sweep` runs without one")
        if key not in _KEYS:
            raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, _KEYS)}'?")
    if str(content.get("method")).lower() != "grid":
        raise InputError(f"its search method must be `method: grid`, not {content.get('method')!r}")
    if "parameters" not in content:
        raise InputError("it has no `parameters`")


def _axes(parameters: Any, prefix: str = "") -> dict[str, list[Any]]:
    if not isinstance(parameters, dict):
        raise InputError("`parameters` must map each setting to its `values` or `value`")
    axes = {}
    for name, given in parameters.items():
        match given:
            case {"values": list(values)} if given.keys() <= {"values", "distribution"}:
                axes[prefix + name] = values
            case {"value": value} if given.keys() <= {"value", "distribution"}:
                axes[prefix + name] = [value]
            case {"parameters": inner} if len(given) == 1:
                axes |= _axes(inner, f"{prefix}{name}.")
            case _:
                raise InputError(
                    f"the parameter {prefix}{name} needs `values: [a, b]` or `value: a`"
                )
    return axes


def _command(command: Any) -> tuple[str, dict[str, Any]]:
    """The config file that the trials are started with, and the key=value given beside it."""
    words = [str(word) for word in command] if isinstance(command, list) else []
    words = [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]
    if "--config" not in words[:-1]:
        raise InputError("its `command` must be a list with `--config` and then a config file")
    arguments = [word for word in words if "=" in word]
    return words[words.index("--config") + 1], parse_overrides(arguments)
