"""`workspace`: a saved W&B view that compares the methods of a sweep."""

import os
from collections.abc import Iterable
from typing import Any

from lightning_uq.data.shifts import STRENGTHS
from lightning_uq.errors import TrialError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.sweeps.grid import load_grid
from lightning_uq.experiment.tracking.charts import CHARTS, EVENT_KEYS, RESULTS_KEY
from lightning_uq.experiment.tracking.sync import require_server
from lightning_uq.metrics.collection import METRIC_KEYS

_CURVES = ("train/loss", "val/accuracy", "val/nll")
_CALIBRATED = ("temperature/ace", "vector/ace", "conformal/coverage", "conformal/size")
_MAX_RUNS_SHOWN = 50


def workspace(file: str | os.PathLike[str], overrides: Iterable[str] = ()) -> str:
    """Save a W&B view that compares a sweep's methods, and return its address."""
    grid = load_grid(file, overrides)
    require_server("workspace")
    import wandb

    config = grid.configs[0]
    try:
        view = _view(config, config.wandb.entity or wandb.Api().default_entity, grid.columns)
        return view.save().url
    except Exception as error:  # the client raises many kinds
        raise TrialError(f"W&B did not save the workspace: {error}") from error


def _view(config: Config, entity: str | None, columns: Iterable[str]) -> Any:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    def line_chart(key: str) -> Any:
        chart = CHARTS[key]
        panel = panels.CustomChart.from_table(
            f"{key}_table", {"x": chart.x, "y": chart.y}, {"title": chart.title}
        )
        panel.chart_name = "wandb/line/v0"
        return panel

    sections = {
        "Results": [panels.WeavePanelSummaryTable(table_name=RESULTS_KEY)],
        "Test metrics": [panels.BarPlot(title=key, metrics=[f"test/{key}"]) for key in METRIC_KEYS],
        "Uncertainty": list(map(line_chart, CHARTS)),
        "After calibration": [panels.BarPlot(title=k, metrics=[f"test/{k}"]) for k in _CALIBRATED],
        "Detector shifts": [
            panels.LinePlot(title=f"{name}: {y}", x=f"{name}/strength", y=[f"{name}/{y}"])
            for name in STRENGTHS
            for y in ("accuracy", "ace", "entropy", "coverage")
        ],
        "Training": [panels.LinePlot(title=key, x="epoch", y=[key]) for key in _CURVES],
        "Events": [panels.MediaBrowser(media_keys=[key]) for key in EVENT_KEYS],
    }
    # Not by the sweep's group, which plain fits and agents started by hand do not have.
    run_filters = [views.Config("task") == config.task]
    return views.Workspace(
        entity=entity,
        project=config.wandb.project,
        name=f"{config.task}: methods compared",
        sections=[views.Section(name=n, panels=p, is_open=True) for n, p in sections.items()],
        settings=views.WorkspaceSettings(max_runs=_MAX_RUNS_SHOWN),
        runset_settings=views.RunsetSettings(
            filters=run_filters, groupby=[views.Config(key) for key in ("method", *columns)]
        ),
    )
