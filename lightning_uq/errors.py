"""The errors that end a command with a message and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it and the cure."""


class TrialError(RuntimeError):
    """A training or test failed, for a cause that the message gives."""


class DivergedError(TrialError, ArithmeticError):
    """A network's output is no longer finite."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return the valid name that is most like `name`, for a "did you mean" hint."""
    return get_close_matches(name, list(valid), n=1, cutoff=0)[0]
