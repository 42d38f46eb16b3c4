"""Progress on standard error, for terminals and for batch logs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    iterable: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None
) -> tqdm:
    """A bar that shows only for slow work, and updates seldom when written to a log."""
    delay, interval = (1.0, 0.2) if sys.stderr.isatty() else (30.0, 30.0)
    return tqdm(
        iterable, desc=label, unit=unit, total=total, leave=False, delay=delay, mininterval=interval
    )
