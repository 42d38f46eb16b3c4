"""Fields for the typed config, each with the rule that its value must satisfy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any

from lightning_uq.errors import InputError, nearest

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Rule:
    """What a setting accepts, as a check and in words."""

    accepts: Callable[[Any], bool]
    wording: str
    choices: tuple[str, ...] = ()


def validated_field(default: Any, accepts: Callable[[Any], bool], wording: str) -> Any:
    return field(default=default, metadata={"rule": Rule(accepts, wording)})


def choice(default: str | None, *choices: str) -> Any:
    rule = Rule(choices.__contains__, f"one of {', '.join(choices)}", choices)
    return field(default=default, metadata={"rule": rule})


def between(default: float | None, low: float, high: float) -> Any:
    return validated_field(default, lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def at_least(default: float | None, low: float) -> Any:
    return validated_field(default, lambda value: low <= value < float("inf"), f"at least {low}")


def positive(default: float | None) -> Any:
    return validated_field(default, lambda value: 0 < value < float("inf"), "above 0")


def fraction(default: float | None) -> Any:
    return validated_field(default, lambda value: 0 <= value < 1, "at least 0 and below 1")


def share(default: float | None) -> Any:
    return validated_field(default, lambda value: 0 < value < 1, "above 0 and below 1")


def optional(setting: Any) -> Any:
    """Mark a setting that is left out of the hashes of networks and runs while at its default.

    So it can be added without renaming the networks and runs that users have already made.
    """
    return field(default=setting.default, metadata={**setting.metadata, "optional": True})


def in_effect(section: Any) -> dict[str, Any]:
    """As `asdict`, without the `optional` settings that are at their defaults."""
    values = {each: getattr(section, each.name) for each in fields(section)}
    return {
        each.name: in_effect(value) if is_dataclass(value) else value
        for each, value in values.items()
        if not (each.metadata.get("optional") and value == each.default)
    }


def validate(key: str, value: Any, setting: Field) -> None:
    rule = setting.metadata.get("rule")
    if rule and value is not None and not rule.accepts(value):
        hint = ""
        if "," in str(value) and rule.choices:
            hint = f" For several, `sweep` takes {key}=[{value}]."
        elif rule.choices:
            hint = f" Did you mean '{nearest(str(value).lower(), rule.choices)}'?"
        raise InputError(f"{key} must be {rule.wording}, not {value!r}.{hint}")


def check(section: Any, prefix: str) -> None:
    for each in fields(section):
        validate(prefix + each.name, getattr(section, each.name), each)


def settings_at(config: object, keys: Iterable[str]) -> dict[str, Any]:
    """Return the values of some sections or dotted keys."""
    values = {key: attrgetter(key)(config) for key in keys}
    return {key: in_effect(each) if is_dataclass(each) else each for key, each in values.items()}


def from_dict(schema: Any, values: Mapping[str, Any]) -> Any:
    """Rebuild a config dataclass from what `asdict` made of it. Missing keys get their defaults."""
    default = schema()
    known = {each.name: values[each.name] for each in fields(default) if each.name in values}
    for name, value in known.items():
        if is_dataclass(section := getattr(default, name)):
            known[name] = from_dict(type(section), value)
    return replace(default, **known)
