"""Decides when long work saves its state, so that it can go on after it is killed."""

import time

from lightning_uq.runtime import ranks


class SaveTimer:
    """Tells all ranks alike when `every_seconds` have passed since the last save."""

    def __init__(self, every_seconds: float) -> None:
        self._every_seconds = every_seconds
        self.restart()

    def restart(self) -> None:
        self._last = time.monotonic()

    def is_due(self) -> bool:
        """Call it on every rank. The answer is yes if it is so by any rank's clock."""
        is_late = time.monotonic() - self._last >= self._every_seconds
        return ranks.all_reduce_sum(float(is_late))[0] > 0
