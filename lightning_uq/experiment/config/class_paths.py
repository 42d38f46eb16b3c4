"""Callbacks and loggers in a config, written as in LightningCLI: `class_path` and `init_args`.

Reading a config only checks their form. The classes are imported when a training is planned.
"""

import json
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from lightning_uq.errors import InputError

BASES: dict[str, type] = {"trainer.callbacks": Callback, "trainer.logger": Logger}

_SHORT_NAMES = {"csv": "CSVLogger", "true": "CSVLogger", "tensorboard": "TensorBoardLogger"}
_NOTHING = ("", "false", "null", "none", "~")


def with_class_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with each callback and logger as one JSON string, in a list."""
    settings = dict(settings)
    for key in BASES:
        inner = {k: settings.pop(k) for k in list(settings) if k.startswith(f"{key}.")}
        if key not in settings and not inner:
            continue
        given = settings.get(key) or []
        given = given if isinstance(given, list) else [given]
        specs = [_spec(key, each) for each in given if str(each).lower() not in _NOTHING]
        if inner:
            # As in `trainer.logger=csv trainer.logger.init_args.name=x`, which changes the last.
            specs.append(_spec(key, _updated(specs.pop() if specs else {}, inner)))
        settings[key] = [json.dumps(spec, sort_keys=True) for spec in specs] or None
    return settings


def names_code(settings: Mapping[str, Any]) -> bool:
    settings = with_class_paths(settings)
    return any(settings.get(key) for key in BASES)


def _updated(spec: dict[str, Any], dotted: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in dotted.items():
        *path, last = key.split(".")[2:]
        section = spec
        for name in path:
            section = section.setdefault(name, {})
        section[last] = value
    return spec


def _spec(key: str, given: Any) -> dict[str, Any]:
    spec = given
    if isinstance(given, str):
        try:
            spec = json.loads(given) if given.startswith("{") else {"class_path": given}
        except ValueError:
            spec = None
    if not (
        isinstance(spec, dict)
        and spec.keys() <= {"class_path", "init_args", "dict_kwargs"}
        and re.fullmatch(r"\w+(\.\w+)*", str(spec.get("class_path", "")))
        and all(isinstance(spec.get(name) or {}, dict) for name in ("init_args", "dict_kwargs"))
    ):
        raise InputError(
            f"{key} takes a list of classes, each a name such as my_module.MyClass or a "
            f"`class_path` with `init_args`, and not {given!r}"
        )
    name = str(spec["class_path"])
    short = _SHORT_NAMES if key == "trainer.logger" else {}
    return {k: v for k, v in spec.items() if v} | {"class_path": short.get(name.lower(), name)}


def find_class(key: str, text: str) -> type:
    """Import the class of one entry, and check its arguments, without making an instance."""
    return pkgutil.resolve_name(_parsed(key, text, Path("logs"))[1].each.class_path)


def instantiate(key: str, text: str, folder: Path) -> Any:
    """Lightning's CSV and TensorBoard loggers write in `folder`, unless told otherwise."""
    parser, parsed = _parsed(key, text, folder)
    try:
        return parser.instantiate(parsed).each
    except Exception as error:  # a user's class may raise any kind
        raise InputError(f"{key}: {parsed.each.class_path} could not be made: {error}") from error


def _parsed(key: str, text: str, folder: Path) -> tuple[Any, Any]:
    from jsonargparse import ArgumentError, ArgumentParser

    # As under `python -m`, a module in the working folder can be named.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    spec = json.loads(text)
    if "." in spec["class_path"]:
        try:
            pkgutil.resolve_name(spec["class_path"])
        except (ImportError, AttributeError) as error:
            raise InputError(f"{key}: cannot use {spec['class_path']}: {error}") from error
    if spec["class_path"].split(".")[-1] in (CSVLogger.__name__, TensorBoardLogger.__name__):
        place = {"save_dir": str(folder.parent), "name": folder.name}
        spec["init_args"] = place | spec.get("init_args", {})
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(BASES[key], "each", required=True, fail_untyped=False)
    try:
        return parser, parser.parse_object({"each": spec})
    except ArgumentError as error:
        reason = " ".join(str(error).replace('Parser key "each":', "").split())
        raise InputError(f"{key}: cannot use {spec['class_path']}. {reason}") from error
