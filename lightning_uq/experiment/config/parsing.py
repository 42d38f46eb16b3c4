"""Parses key=value arguments, and flattens nested settings. Values stay text, as in a YAML file."""

from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from lightning_uq.errors import InputError
from lightning_uq.runtime.files.yaml_files import TOO_DEEP, TextLoader, check_size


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
            check_size({key: text})
            value = _parse_list(key, text) if text[:1] + text[-1:] == "[]" else text
            check_size(value)
        except (yaml.YAMLError, RecursionError) as error:
            cause = TOO_DEEP if isinstance(error, RecursionError) else error
            typed = override if len(override) <= 60 else f"{override[:60]}…"
            raise InputError(f"'{typed}' cannot be read: {cause}") from error
        settings[key.lower()] = value
    return settings


def _parse_list(key: str, text: str) -> Any:
    try:
        return yaml.load(text, TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{key}: {text} is not a list such as [a,b] or ['a','b']") from error
