"""`pseudo-experiments`: measures how well finished runs' selections measure a signal strength."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from scipy.stats import norm, qmc

from lightning_uq.data.event_files import Location, find_files, locations_of
from lightning_uq.detector import Response
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import REPORT_KEYS, retest_config
from lightning_uq.experiment.runs import Run, results_of
from lightning_uq.experiment.selection.analysis import analyse, vary_detector
from lightning_uq.experiment.selection.select import RUN_KEYS
from lightning_uq.experiment.selection.sources import RunSource, load_selection
from lightning_uq.experiment.studies import outputs
from lightning_uq.report.selection.tables import STUDY
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.selection.definition import Selection
from lightning_uq.selection.fitting.budget import Budget
from lightning_uq.selection.fitting.pseudo_experiments import check_enough_signal, run_experiments
from lightning_uq.selection.summary import efficiency_and_purity

# Further out, a value such as a threshold or a share of dead channels may turn negative.
_LARGEST_PULL = 3
_MOST_EXPERIMENTS = 100_000


def pseudo_experiments(
    folder: outputs.Folder,
    selection: Location,
    files: Location | Sequence[Location] = (),
    overrides: Iterable[str] = (),
    *,
    experiments: int = 500,
    draws: int = 25,
    seeds: int = 1,
) -> list[dict[str, Any]]:
    """Measure the coverage and width of the signal strength's interval, and add it to the report.

    Args:
        folder: A sweep's output, or one run.
        selection: A YAML file, or a packaged selection's name.
        files: Labelled events to use in place of the runs' test split.
        overrides: `select.*` and other test-time settings, as `key=value`.
        experiments: How many pseudo-experiments to fit.
        draws: How many detectors to draw. All events go through each, so this sets the time.
        seeds: How many runs of each method to test.

    Returns:
        A row for each run and each kind of interval.
    """
    if not 2 <= experiments <= _MOST_EXPERIMENTS:
        raise InputError(f"experiments must be from 2 to {_MOST_EXPERIMENTS:,}, not {experiments}")
    if draws < 2:
        raise InputError(f"draws must be at least 2, not {draws}")
    chosen, changes = load_selection(selection), parse_overrides(overrides)
    groups, home = outputs.runs_under(folder, seeds)
    sharing: dict[str, dict[Run, Config]] = {}
    for run in (run for runs in groups for run in runs):
        config = retest_config(run, changes, (*RUN_KEYS, *REPORT_KEYS))
        sharing.setdefault(RunSource.sharing_key(run, config), {})[run] = config
    rows = []
    for configs in sharing.values():
        rows += _study(configs, chosen, locations_of(files), experiments, min(draws, experiments))
    outputs.refresh_report(home, config)
    return rows


def _study(
    configs: dict[Run, Config], selection: Selection, files: list[str], experiments: int, draws: int
) -> list[dict[str, Any]]:
    source = RunSource(configs, find_files(files) if files else [], selection)
    analyses = analyse(source, selection, next(iter(configs.values())), files)
    for analysis in analyses:
        check_enough_signal(analysis.selector.tally(analysis.scored, {}))
    detectors = draw_detectors(source.response, source.nuisances, draws)
    counts, rows = vary_detector(source, analyses, detectors), []
    for (run, config), analysis, drawn in zip(configs.items(), analyses, counts, strict=True):
        tally = analysis.selector.tally(analysis.scored, analysis.variations)
        shared = {"selection": selection.name, "events": len(tally.weight)}
        shared |= {"experiments": experiments, "detector_draws": len(drawn)}
        ratios = efficiency_and_purity(Budget(tally))
        budgets = {name: ratios.pop(f"{name}_budget") for name in ("efficiency", "purity")}
        found = run_experiments(tally, drawn or [tally.nominal], experiments, seed=0)
        own = to_jsonable([shared | ratios | row for row in found])
        earlier = results_of(run).study(STUDY) or {}
        others = [row for row in earlier.get("rows", []) if row["selection"] != selection.name]
        budgets = earlier.get("budgets", {}) | {selection.name: to_jsonable(budgets)}
        outputs.save_study(run, STUDY, {"rows": others + own, "budgets": budgets})
        outputs.log_study(run, config, STUDY, {STUDY: (None, own)})
        names = {
            "run": run.path.name,
            "method": run.metrics["method"],
            "vary": config.detector.vary,
        }
        rows += [names | row for row in own]
    return rows


def draw_detectors(
    nominal: Response | None, nuisances: Sequence[str], draws: int
) -> list[Response]:
    """Draw normal pulls from a Latin hypercube, so that a few draws span each nuisance evenly."""
    if not (nominal and nuisances):
        return []
    lots = qmc.LatinHypercube(len(nuisances), seed=0).random(draws)
    pulls = norm.ppf(lots).clip(-_LARGEST_PULL, _LARGEST_PULL).tolist()
    # Each has its own noise and dead channels too, as real data would.
    return [
        replace(nominal, seed=nominal.seed + 1 + n).pulled(
            **dict(zip(nuisances, each, strict=True))
        )
        for n, each in enumerate(pulls)
    ]
