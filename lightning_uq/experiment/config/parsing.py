"""Parses settings from YAML files and from key=value arguments.

Values stay text until the schema gives them a type. YAML's own guesses would read `010` as 8,
`no` as false and `1:30` as 90.
"""

import os
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from lightning_uq.errors import InputError

_MAX_BYTES = 1_000_000
_MAX_VALUES = 100_000
# The parsers of YAML, JSON and OmegaConf are recursive, and crash on deep nesting.
_MAX_DEPTH = 20
_TOO_DEEP = f"it is nested over {_MAX_DEPTH} levels deep"
_BRACKETS = {"[": 1, "{": 1, "]": -1, "}": -1}
_PACKAGE = Path(__file__).parents[2]


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [str(key.value).lower() for key, _ in node.value]
        seen = set()
        for name, (key, _) in zip(names, node.value, strict=True):
            if name in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{name}' is set twice", key.start_mark)
            seen.add(name)
        return dict(zip(names, super().construct_mapping(node, deep).values(), strict=True))


def locate(name: str | os.PathLike[str], folder: str) -> Path:
    """Return the path of a file, or of the YAML file of that name packaged in `folder`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    # A wheel has the folder inside the package, and a checkout has it alongside.
    root = _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder
    packaged = {
        f.relative_to(root).with_suffix("").as_posix(): f for f in sorted(root.rglob("*.yaml"))
    }
    if str(name).lower() in packaged:
        return packaged[str(name).lower()]
    raise InputError(f"{name}: no such file. Give a YAML file, or one of: {', '.join(packaged)}.")


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping, with keys in lower case and every value as a string."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a config file")
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _TextLoader)
        _check_size(content)
    except RecursionError as error:
        raise InputError(f"{path} is not valid YAML: {_TOO_DEEP}") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        if "\N{NO-BREAK SPACE}".encode() in path.read_bytes():
            cause += ". It has no-break spaces, as pasted text often does. Type plain ones."
        raise InputError(f"{path} is not valid YAML: {cause}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of `key: value`, with a space after each colon")
    return content


def _check_size(content: Any) -> None:
    """Limit the depth and the number of values. YAML aliases can expand a small file enormously."""
    pending = [(content, 0)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        value, depth = pending.pop()
        if isinstance(value, dict):
            pending += [(each, depth + 1 + key.count(".")) for key, each in value.items()]
        elif isinstance(value, list):
            pending += [(each, depth + 1) for each in value]
        elif isinstance(value, str):
            depth += max(accumulate(_BRACKETS.get(letter, 0) for letter in value), default=0)
        if depth > _MAX_DEPTH:
            raise yaml.YAMLError(_TOO_DEEP)
    raise yaml.YAMLError(f"it holds over {_MAX_VALUES:,} values")


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to dotted keys, such as `data.path`."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = prefix + name
        inner = flatten(value, f"{key}.") if isinstance(value, dict) and value else {key: value}
        if repeated := flat.keys() & inner.keys():
            raise InputError(f"{min(repeated)} is set twice")
        flat |= inner
    return flat


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` and `key=[a,b]` into a dict. A repeated key keeps its last value."""
    settings: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not key or not equals:
            raise InputError(
                f"'{override}' is not key=value, such as data.path=events.h5 or seed=[0,1]. "
                "Leave no space around the = or inside a list."
            )
        try:
            _check_size({key: text})
            value = _parse_list(key, text) if text[:1] + text[-1:] == "[]" else text
            _check_size(value)
        except (yaml.YAMLError, RecursionError) as error:
            cause = _TOO_DEEP if isinstance(error, RecursionError) else error
            typed = override if len(override) <= 60 else f"{override[:60]}…"
            raise InputError(f"'{typed}' cannot be read: {cause}") from error
        settings[key.lower()] = value
    return settings


def _parse_list(key: str, text: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{key}: {text} is not a list such as [a,b] or ['a','b']") from error
