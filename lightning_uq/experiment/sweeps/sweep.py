"""`sweep`: runs every point of a grid, and writes the table that compares them."""

import logging
import os
from collections.abc import Iterable

from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.sweeps.grid import load_grid
from lightning_uq.experiment.sweeps.launchers import LAUNCHERS
from lightning_uq.experiment.sweeps.outcome import conclude
from lightning_uq.experiment.sweeps.plan import Plan
from lightning_uq.experiment.tracking.tracker import wandb_mode
from lightning_uq.report.tables.results_table import ResultsTable

_log = logging.getLogger(__name__)


def sweep(
    file: str | os.PathLike[str], overrides: Iterable[str] = (), *, launcher: str = "local"
) -> ResultsTable | None:
    """Run what is left of a W&B sweep file's grid, and write `results.csv` and the report.

    Args:
        file: A sweep file, or a packaged one's name such as `mpv`.
        overrides: `key=value` fixes a setting, and `key=[a,b]` makes it an axis.
        launcher: `local`, `slurm` or `wandb`.

    Returns:
        The table, which prints as text. None if jobs were left to Slurm, with `slurm.wait=false`.

    Raises:
        SweepError: If a trial failed, once all the others have run. It holds the table.
    """
    if launcher not in LAUNCHERS:
        raise InputError(f"no launcher is called {launcher}. Try {nearest(launcher, LAUNCHERS)}.")
    grid = load_grid(file, overrides)
    LAUNCHERS[launcher].check(grid)
    plan = Plan(grid)
    plan.save({})
    plan.warn_if_recalibrated()
    _log.info(f"{plan.overview()} W&B: {wandb_mode(plan.config)}.")
    failures = LAUNCHERS[launcher].launch(plan) if plan.jobs() else {}
    return None if failures is None else conclude(plan, failures)


def dry_run(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> str:
    """List what `sweep` would train and what it would reuse. Only inputs are cached."""
    return str(Plan(load_grid(file, overrides)))
