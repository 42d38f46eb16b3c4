"""Fields for the typed config, each with the rule that its value must obey."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Rule:
    """What a setting accepts, as a check and in words."""

    accepts: Callable[[Any], bool]
    wording: str
    choices: tuple[str, ...] = ()


def ruled(default: Any, accepts: Callable[[Any], bool], wording: str) -> Any:
    return field(default=default, metadata={"rule": Rule(accepts, wording)})


def choice(default: str, *choices: str) -> Any:
    rule = Rule(choices.__contains__, f"one of {', '.join(choices)}", choices)
    return field(default=default, metadata={"rule": rule})


def between(default: float | None, low: float, high: float) -> Any:
    return ruled(default, lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def at_least(default: float | None, low: float) -> Any:
    return ruled(default, lambda value: low <= value < float("inf"), f"at least {low}")


def positive(default: float | None) -> Any:
    return ruled(default, lambda value: 0 < value < float("inf"), "above 0")


def fraction(default: float) -> Any:
    return ruled(default, lambda value: 0 <= value < 1, "at least 0 and below 1")
