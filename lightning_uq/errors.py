"""The errors that end a command with a message and no traceback."""

from collections.abc import Iterable
from difflib import SequenceMatcher


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it and the cure."""


class TrialError(RuntimeError):
    """A training or test failed, for a cause that the message gives."""


class DivergedError(TrialError, ArithmeticError):
    """A network's output is no longer finite."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return the valid name that is most like `name`, for a "did you mean" hint."""
    return max(valid, key=lambda each: SequenceMatcher(None, each, name).ratio())
