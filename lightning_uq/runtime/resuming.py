"""Decides when long work saves its state, so that it can go on after it is killed."""

import time

from lightning_uq.runtime import ranks
from lightning_uq.runtime.processes.slurm_job import is_save_requested, report_save


class SaveTimer:
    """Tells all ranks alike when `every_seconds` have passed since the last save, or Slurm asks."""

    def __init__(self, every_seconds: float) -> None:
        self._every_seconds = every_seconds
        self._last = time.monotonic()

    def restart(self) -> None:
        """Call it once the state is saved."""
        self._last = time.monotonic()
        if ranks.is_global_zero():
            report_save()

    def is_due(self) -> bool:
        """Call it on every rank. The answer is yes if it is so by any rank's clock."""
        is_late = time.monotonic() - self._last >= self._every_seconds
        return ranks.all_reduce_sum(float(is_save_requested() or is_late))[0] > 0
