"""From a file and overrides to a checked, typed config."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import Field, asdict, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, cast, get_args, get_origin

import yaml
from lightning import Trainer
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.config.class_paths import BASES, names_code, with_class_paths
from lightning_uq.experiment.config.parsing import flatten, parse_overrides
from lightning_uq.experiment.config.schema import Config, check_together, schema_for
from lightning_uq.experiment.config.trainer import NOT_SETTABLE
from lightning_uq.networks.fine_tuning import weight_files
from lightning_uq.runtime.files.yaml_files import locate, read_yaml
from lightning_uq.runtime.settings import validate
from lightning_uq.runtime.user_code.registry import VARIABLE
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import sections_of
from lightning_uq.tasks import TASKS

# These belong to a run's own data, machine or length of training, and not to its network.
_NOT_INHERITED = (
    *("freeze", "data.path", "data.products.", "data.cache", "data.num_workers"),
    *("data.max_train_events", "shift.", "model.engine", "launch.", "slurm.", "wandb.group"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    "checkpoint.",
)
_MOST_CONVERTED = 64
_CONVERTED: dict[tuple[type, str], Config] = {}
_UNSET = ("null", "none", "~")
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0")
_TYPE_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "one value"}


def load_config(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Config:
    """The settings of a YAML file, or of a packaged one such as `mpv`, with `key=value` on top.

    Raises:
        InputError: For an unknown key, a wrong type or an impossible value.
    """
    return build_config(read_settings(file) | parse_overrides(overrides))


def read_settings(file: str | os.PathLike[str]) -> dict[str, Any]:
    """A config file's settings under dotted keys, each checked so that an error names the file."""
    if is_own_task(file):
        return {"task": str(file).lower(), "output": f"runs/{str(file).lower()}"}
    path = locate(file, "conf")
    content = read_yaml(path)
    if "parameters" in content:
        raise InputError(f"{path} is a sweep file, for `sweep`, and not a config file")
    try:
        settings = flatten(content)
        is_stored = any(path.with_name(name).exists() for name in ("run.json", "network.json"))
        if is_stored and names_code(settings):
            raise InputError(
                "a run's config may not name callbacks or loggers, since that would load code. "
                "Give them on the command line, or copy the file out of the run's folder."
            )
        _typed(settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return settings


def is_own_task(name: str | os.PathLike[str]) -> bool:
    """Whether it names a user's task, which then stands for a config or sweep file."""
    return not Path(name).is_file() and str(name).lower() in TASKS.keys() - TASKS.built_in.keys()


def build_config(settings: Mapping[str, Any]) -> Config:
    config = _typed(settings)
    if config.init_from:
        config = _typed(_network_settings(config) | dict(settings))
    check_together(config)
    return config


def fine_tuning_config(overrides: Iterable[str]) -> Config:
    """Return the settings of the run that `init_from` names, with `key=value` on top."""
    changes = parse_overrides(overrides)
    if not isinstance(run := changes.get("init_from"), str):
        raise InputError("give --config, such as --config mpv, or else init_from=RUN")
    weight_files(run)
    saved = read_settings(Path(run).expanduser() / "config.yaml")
    kept = {key: value for key, value in saved.items() if not key.startswith(_NOT_INHERITED)}
    kept = without_detector(kept) if "detector.preset" in changes else kept
    if "data.path" not in changes:
        raise InputError("give the events to fine-tune on, as data.path=FILE")
    return build_config(kept | changes)


def without_detector(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop a run's detector, whose pulls and errors would not suit another preset."""
    return {key: value for key, value in settings.items() if not key.startswith("detector.")}


def _network_settings(config: Config) -> dict[str, Any]:
    """Return the inputs and architecture of the run to fine-tune, if it is still there."""
    path = Path(config.init_from or "").expanduser() / "config.yaml"
    saved = flatten(read_yaml(path)) if path.is_file() else {}
    sections, leaves = TASKS[config.task].sections, _leaves(type(config))
    keys = [key for key in saved if key.split(".")[0] in sections and key in leaves]
    return {key: saved[key] for key in keys if key != "model.engine"}


def flat_settings(config: Config) -> dict[str, Any]:
    return flatten(asdict(config))


def save_config(config: Config, path: Path) -> None:
    """Write a run's `config.yaml`, which names no code and no other method of the user's."""
    content = asdict(config)
    content["trainer"] |= {key.removeprefix("trainer."): None for key in BASES}
    needed = [*STRATEGIES.built_in.values(), STRATEGIES[config.method]]
    for name in _sections(STRATEGIES.values()) - _sections(needed):
        content.pop(name, None)
    leading = {key: content[key] for key in ("task", "method", "seed", "output")}
    path.write_bytes(yaml.safe_dump(leading | content, sort_keys=False, encoding="utf-8"))


def _sections(strategies: Iterable[type]) -> set[str]:
    return {name for strategy in strategies for name in sections_of(strategy)}


def holds_list(key: str) -> bool:
    """Whether a list is one value of this setting, so that a sweep must not take it for an axis."""
    leaf = _leaves(schema_for(Config.task)).get(key)
    return key in ("trainer.devices", "prior.shares") or (
        leaf is not None and get_origin(_kind(leaf)) is list
    )


def _typed(settings: Mapping[str, Any]) -> Config:
    task = _prepare("task", settings.get("task", Config.task), _leaves(Config)["task"])
    if str(task).lower() not in TASKS:
        raise InputError(
            f"task must be one of {', '.join(TASKS)}, not {task!r}. Did you mean "
            f"'{nearest(str(task).lower(), TASKS)}'? For a task of your own, run the command "
            f"through its script, or name that in {VARIABLE}."
        )
    task = task.lower()
    method = str(settings.get("method", Config.method))
    if re.fullmatch(r"\w+", method) and method.lower() not in STRATEGIES:
        raise InputError(
            f"method must be one of {', '.join(STRATEGIES)}, not {method!r}. Did you mean "
            f"'{nearest(method.lower(), STRATEGIES)}'? For a method of your own, run the command "
            f"through its script, or name that in {VARIABLE}."
        )
    settings = with_class_paths({**TASKS[task].defaults, **settings, "task": task})
    schema: Any = schema_for(task)
    # A command builds a run's config several times, and OmegaConf takes a tenth of a second.
    key = schema, repr(settings)
    if key not in _CONVERTED or "${" in key[1]:
        if len(_CONVERTED) >= _MOST_CONVERTED:
            _CONVERTED.clear()
        _CONVERTED[key] = _converted(schema, settings)
    return deepcopy(_CONVERTED[key])


def _converted(schema: Any, settings: Mapping[str, Any]) -> Config:
    leaves, task = _leaves(schema), settings["task"]
    node = deepcopy(_defaults(cast(type, schema)))
    for key, value in settings.items():
        if key not in leaves:
            _check_section(key, value, leaves, task)
            continue
        try:
            OmegaConf.update(node, key, _prepare(key, value, leaves[key]), merge=False)
        except OmegaConfBaseException as error:
            raise _wrong_type(key, value, leaves[key]) from error
    try:
        config = cast(Config, OmegaConf.to_object(node))
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    for key, value in flat_settings(config).items():
        validate(key, value, leaves[key])
    return config


@cache
def _defaults(schema: type) -> DictConfig:
    # Copying this is five times faster than making it again.
    return OmegaConf.structured(schema)


def _leaves(schema: Any, prefix: str = "") -> dict[str, Field]:
    leaves: dict[str, Field] = {}
    for each in fields(schema):
        key = prefix + each.name
        leaves |= _leaves(each.type, f"{key}.") if is_dataclass(each.type) else {key: each}
    return leaves


def _kind(leaf: Field) -> Any:
    """A setting's type, without its `| None`."""
    return get_args(leaf.type)[0] if isinstance(leaf.type, UnionType) else leaf.type


def _check_section(key: str, value: Any, leaves: Mapping[str, Field], task: str) -> None:
    """Refuse a key that is no setting, unless it heads a section with nothing under it."""
    inside = [leaf for leaf in leaves if leaf.startswith(f"{key}.")]
    if inside and value in ("", {}):
        return
    if inside:
        raise InputError(f"{key} is a section. Set one of: {', '.join(inside)}.")
    section, _, name = key.partition(".")
    if section == "trainer" and name in inspect.signature(Trainer).parameters:
        reason = NOT_SETTABLE.get(name, "Use the module with a Trainer of your own for that")
        raise InputError(f"{key} cannot be set in a config. {reason}.")
    if owners := [other for other in TASKS.built_in if key in _leaves(schema_for(other))]:
        raise InputError(
            f"unknown key '{key}' for task {task}. It is a setting of {' and '.join(owners)}."
        )
    # `lr` far more often means `optim.lr` than a method's own setting of that name.
    methods = _sections(STRATEGIES.values()) - {section}
    shared = [leaf for leaf in leaves if leaf.split(".")[0] not in methods]
    same_name = [leaf for leaf in shared if leaf.split(".")[-1] == key.split(".")[-1]]
    likely = same_name or (shared if any(k.startswith(f"{section}.") for k in shared) else leaves)
    raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, likely)}'?")


def _prepare(key: str, value: Any, leaf: Field) -> Any:
    """The value in the form from which OmegaConf converts it without guessing."""
    kind = _kind(leaf)
    if kind is Any:
        return None if str(value).lower() in _UNSET else value
    if isinstance(value, dict):
        raise _wrong_type(key, value, leaf)
    if isinstance(value, list):
        if key == "trainer.devices":
            return f"[{','.join(map(str, value))}]"
        if get_origin(kind) is not list or any(isinstance(v, list | dict) for v in value):
            raise _wrong_type(key, value, leaf)
    if not isinstance(value, str):
        return value
    if NoneType in get_args(leaf.type) and value.lower() in _UNSET:
        return None
    if not value:
        raise InputError(f"{key} has no value. Give one, or leave the key out.")
    if isinstance(leaf.type, UnionType) and len(kinds := {*get_args(leaf.type)} - {NoneType}) > 1:
        # To Lightning, the number of batches 1 and the fraction 1.0 differ.
        if bool in kinds and value.lower() in _BOOLEANS and not value.isdigit():
            return value.lower() in ("true", "yes", "on")
        for number in (each for each in (int, float) if each in kinds):
            with suppress(ValueError):
                return number(value)
        raise _wrong_type(key, value, leaf)
    if kind is bool and value.lower() not in _BOOLEANS:
        raise _wrong_type(key, value, leaf)
    if "rule" in leaf.metadata and value.lower() in leaf.metadata["rule"].choices:
        return value.lower()
    return [value] if get_origin(kind) is list else value


def _wrong_type(key: str, value: Any, leaf: Field) -> InputError:
    kind = _kind(leaf)
    wanted = _TYPE_WORDS.get(kind) or f"a list, each item {_TYPE_WORDS[get_args(kind)[0]]}"
    hint = " Only `sweep` takes a list of values." if isinstance(value, list) else ""
    return InputError(
        f"{key} must be {wanted}, not {value!r}.{hint if kind in _TYPE_WORDS else ''}"
    )
