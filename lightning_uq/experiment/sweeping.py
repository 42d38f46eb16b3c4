"""`sweep`: every point of a grid, and the table that compares them."""

import logging
import os
from collections.abc import Iterable
from dataclasses import asdict

from lightning_uq.data.fingerprint import digest_of
from lightning_uq.data.module import EventDataModule
from lightning_uq.experiment.assembly import hardware, output_folder
from lightning_uq.experiment.config import flat_settings
from lightning_uq.experiment.fitting import Trial, prepare_data
from lightning_uq.experiment.grid import Grid, load_grid
from lightning_uq.experiment.tracking import wandb_mode
from lightning_uq.report.table import Row, Table
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS

_log = logging.getLogger(__name__)


def sweep(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Table:
    """Run a W&B sweep file's grid on this machine, and write `results.csv` in its output folder.

    Args:
        file: A sweep file, or a packaged one's name such as `mpv`.
        overrides: `key=value` fixes a setting, and `key=[a,b]` makes it an axis.

    Returns:
        The table, which prints as text.
    """
    grid = load_grid(file, overrides)
    rows = _plan(grid)
    trials = {trial.folder: trial for row in rows.values() for trial in row}
    pending = [trial for trial in trials.values() if not trial.folder.exists()]
    needed = {network.folder for trial in pending for network in trial.networks}
    _log.info(
        f"Runs: {len(trials)}, of which {len(trials) - len(pending)} finished. "
        f"Networks to train: {sum(not folder.exists() for folder in needed)}. "
        f"W&B: {wandb_mode(grid.configs[0])}."
    )
    for number, trial in enumerate(pending, start=1):
        _log.info(f"[{number}/{len(pending)}] {trial.name}")
        trial.run()

    table = Table(
        rows=[
            Row(
                title=STRATEGIES[row[0].config.method].title,
                settings=dict(zip(grid.columns, values, strict=True)),
                is_ensemble=STRATEGIES[row[0].config.method].is_ensemble,
                folders=[trial.folder.name for trial in row],
                runs=[trial.run().metrics for trial in row],
            )
            for (_, _, *values), row in rows.items()
        ],
        data=list(dict.fromkeys(trial.data.describe() for trial in trials.values())),
        path=output_folder(grid.configs[0]) / "results.csv",
    )
    table.save()
    return table


def _plan(grid: Grid) -> dict[tuple[str, ...], list[Trial]]:
    """The trials of each row of the table. All data is opened, so any fault shows up front."""
    prepared: dict[str, EventDataModule] = {}
    rows: dict[tuple[str, ...], list[Trial]] = {}
    for config in grid.configs:
        settings = asdict(config)
        inputs = [name for name in TASKS[config.task].sections if name != "model"]
        key = digest_of([settings[name] for name in ("task", "data", *inputs)])
        hardware(config)
        if key not in prepared:
            prepared[key] = prepare_data(config)
        trial = Trial(config, prepared[key])
        values = [str(flat_settings(config).get(column, "")) for column in grid.columns]
        row = rows.setdefault((config.task, config.method, *values), [])
        # All the seeds of one ensemble lead to the same run.
        if all(trial.folder != other.folder for other in row):
            row.append(trial)
    return rows
