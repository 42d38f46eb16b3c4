"""`workspace`: a saved W&B view of a sweep, in the order of the report's questions."""

import os
from collections.abc import Iterable
from typing import Any

from lightning_uq.data.shifts import STRENGTHS
from lightning_uq.detector.preset import NUISANCES
from lightning_uq.errors import TrialError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.sweeps.grid import load_grid
from lightning_uq.experiment.tracking.charts import CHARTS, EVENTS, RESULTS_KEY
from lightning_uq.experiment.tracking.sync import require_server
from lightning_uq.metrics.collection import METRIC_KEYS
from lightning_uq.report.page.questions import QUESTIONS
from lightning_uq.report.quantities import QUANTITIES
from lightning_uq.report.selection.tables import STUDY as PSEUDO_EXPERIMENTS
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS

_CURVES = ("train/loss", "val/accuracy", "val/nll")
_CALIBRATED = ("temperature/ace", "vector/ace", "conformal/coverage", "conformal/size")
_REJECTION = "curves/rejection"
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

    def bars(keys: Iterable[str]) -> list[Any]:
        return [panels.BarPlot(title=_bar_title(key), metrics=[f"test/{key}"]) for key in keys]

    def scans(names: Iterable[str]) -> list[Any]:
        return [
            panels.LinePlot(title=f"{name}: {y}", x=f"{name}/strength", y=[f"{name}/{y}"])
            for name in names
            for y in ("accuracy", "ace", "entropy", "coverage")
        ]

    def tables(*names: str) -> list[Any]:
        return [panels.WeavePanelSummaryTable(table_name=name) for name in names]

    compared = [key for key in METRIC_KEYS if key not in CALIBRATION_ERRORS]
    curves = [key for key in CHARTS if key != _REJECTION]
    by_question = {
        "method": [*tables(RESULTS_KEY), *bars(["temperature/nll", *compared])],
        "trust": [*map(line_chart, curves), *bars([*CALIBRATION_ERRORS, *_CALIBRATED])],
        "failures": [
            panels.MediaBrowser(title=title, media_keys=[key]) for key, title in EVENTS.items()
        ],
        "detector": scans(dict.fromkeys([*NUISANCES, *STRENGTHS])),
        "selection": [line_chart(_REJECTION), *tables(f"tables/{PSEUDO_EXPERIMENTS}")],
    }
    sections = [
        # The scans have dozens of panels, which are empty until `scan` has run.
        views.Section(name=q.title, panels=by_question[q.key], is_open=q.key != "detector")
        for q in QUESTIONS
    ]
    training = [panels.LinePlot(title=key, x="epoch", y=[key]) for key in _CURVES]
    sections.append(views.Section(name="Training", panels=training, is_open=True))
    # Not by the sweep's group, which plain fits and agents started by hand do not have.
    run_filters = [views.Config("task") == config.task]
    return views.Workspace(
        entity=entity,
        project=config.wandb.project,
        name=f"{config.task}: methods compared",
        sections=sections,
        settings=views.WorkspaceSettings(max_runs=_MAX_RUNS_SHOWN),
        runset_settings=views.RunsetSettings(
            filters=run_filters, groupby=[views.Config(key) for key in ("method", *columns)]
        ),
    )


def _bar_title(key: str) -> str:
    """Such as "ACE after temperature scaling (lower is better)", for `temperature/ace`."""
    scaling, _, metric = key.rpartition("/")
    if scaling == "conformal":
        return f"The {metric} of the prediction sets"
    shown, after = QUANTITIES[metric], f" after {scaling} scaling" if scaling else ""
    return f"{shown.name}{after} ({'higher' if shown.sense > 0 else 'lower'} is better)"
