"""Compiles functions with Numba, and keeps the result on disk wherever that is possible."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core.caching import FunctionCache

_log = logging.getLogger(__name__)


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(cache=True, **options)`, which also works where no cache can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Other threads must run meanwhile: they renew leases, and watch the parent process.
        dispatcher = numba.njit(nogil=True, **options)(function)
        try:
            dispatcher._cache = _OptionalCache(function)
        except RuntimeError:
            _warn_of_no_cache()
        return dispatcher

    return decorate


class _OptionalCache(FunctionCache):
    def save_overload(self, *arguments: Any) -> None:
        # A full disk, or a home over its quota.
        with suppress(OSError):
            super().save_overload(*arguments)


@cache
def _warn_of_no_cache() -> None:
    _log.warning(
        "Numba has nowhere to keep compiled code, so each process compiles it again. "
        "To save that time, set NUMBA_CACHE_DIR to a folder that you can write to."
    )
