"""Finds and reads YAML files, the user's own or the packaged ones.

Values stay text until their reader gives them a type. YAML's own guesses would read `010` as 8,
`no` as false and `1:30` as 90.
"""

import os
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from lightning_uq.errors import InputError

_MAX_BYTES = 1_000_000
_MAX_VALUES = 100_000
# The parsers of YAML, JSON and OmegaConf are recursive, and crash on deep nesting.
_MAX_DEPTH = 20
TOO_DEEP = f"it is nested over {_MAX_DEPTH} levels deep"
_BRACKETS = {"[": 1, "{": 1, "]": -1, "}": -1}
_PACKAGE = Path(__file__).parents[2]


class TextLoader(yaml.BaseLoader):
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
            content = yaml.load(file, TextLoader)
        check_size(content)
    except RecursionError as error:
        raise InputError(f"{path} is not valid YAML: {TOO_DEEP}") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        if "\N{NO-BREAK SPACE}".encode() in path.read_bytes():
            cause += ". It has no-break spaces, as pasted text often does. Type plain ones."
        raise InputError(f"{path} is not valid YAML: {cause}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of `key: value`, with a space after each colon")
    return content


def check_size(content: Any) -> None:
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
            raise yaml.YAMLError(TOO_DEEP)
    raise yaml.YAMLError(f"it holds over {_MAX_VALUES:,} values")
