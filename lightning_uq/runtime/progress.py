"""Progress on standard error, for terminals and for batch logs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_hidden = False


def hide_progress() -> None:
    """Turn off this process's progress bars, so that only one of several processes shows them."""
    global _hidden
    _hidden = True


def progress(
    iterable: Iterable[Any] | None = None,
    *,
    label: str,
    unit: str,
    total: int | None = None,
    done: int = 0,
) -> tqdm:
    """Return a bar that appears only for slow work, and seldom updates when written to a log."""
    delay, interval = (1.0, 0.2) if sys.stderr.isatty() else (30.0, 30.0)
    pace: dict[str, Any] = {"delay": delay, "mininterval": interval, "disable": _hidden}
    return tqdm(iterable, desc=label, unit=unit, total=total, initial=done, leave=False, **pace)
