"""Finds the runs to study, and writes a study's results to disk, the report and W&B."""

import logging
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.runs import Run, home_of
from lightning_uq.experiment.tracking.tracker import Tracker
from lightning_uq.report import report
from lightning_uq.report.comparison import compare
from lightning_uq.results.run_folder import STUDIES, STUDY_VERSION, find_runs
from lightning_uq.runtime.files import write_json

Records = Sequence[Mapping[str, Any]]
Folder = Run | str | os.PathLike[str]

_log = logging.getLogger(__name__)


def runs_under(folder: Folder, seeds: int | None = None) -> tuple[list[list[Run]], Path]:
    """Return up to `seeds` runs per method, grouped by dataset, and the folder of their report."""
    path = folder.path if isinstance(folder, Run) else Path(folder).expanduser()
    if seeds is not None and seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    if (path / "run.json").exists():
        return [[Run(path)]], home_of(Run(path))
    found = find_runs(path) if path.is_dir() else None
    if not found or not found.runs:
        raise InputError(f"{path} holds no finished runs. Give a run, or a sweep's output.")
    if found.missing:
        _log.warning(f"Left out: {'; '.join(found.missing[:5])}.")
    groups = [
        [Run(run.folder) for entry in each.entries for run in entry.runs[:seeds] if run.folder]
        for each in compare(found.runs)
    ]
    return groups, path


def save_study(run: Run, name: str, content: Mapping[str, Any]) -> None:
    record = {"study_version": STUDY_VERSION, **content}
    write_json(run.path / STUDIES / f"{name}.json", record, indent=None)


def log_study(
    run: Run, config: Config, study: str, tables: Mapping[str, tuple[str | None, Records]]
) -> None:
    """Log a study as a new W&B run. `tables` maps a name to (x-axis column or None, rows)."""
    config = deepcopy(config)
    config.output = str(home_of(run))
    extra_config = {"run_folder": run.path.name, "study": study, "method": run.metrics["method"]}
    steps = {f"{name}/*": f"{name}/{step}" for name, (step, _) in tables.items() if step}
    with Tracker(config, f"{run.path.name}-{study}", study, extra_config, None, steps) as tracker:
        for name, (step, records) in tables.items():
            if records:
                tracker.log_records(name, records, as_curves=bool(step))


def refresh_report(folder: Path, config: Config) -> None:
    if config.report.enabled:
        page = report(folder, target_accuracy=config.report.target_accuracy)
        _log.info(f"Figures: {page}")
