"""`select`: applies a selection, and writes its error budget in the forms that fitters read."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.calibration.fitted import ESTIMATE
from lightning_uq.data.event_files import Location, find_files, locations_of
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.loader import build_config
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import DETECTOR_KEYS, retest_config
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.selection.analysis import Analysis, analyse, score_files, vary_detector
from lightning_uq.experiment.selection.sources import RunSource, Source, SpineSource, load_selection
from lightning_uq.experiment.tracking.tracker import Tracker
from lightning_uq.report.builder import PAGE
from lightning_uq.report.selection.page import write_selection_report
from lightning_uq.report.selection.tables import selection_tables
from lightning_uq.results.run_folder import MANIFEST
from lightning_uq.runtime.files import read_json, sole_writer, stamp_of, to_jsonable, write_json
from lightning_uq.selection.definition import Selection
from lightning_uq.selection.fitting.budget import MODEL, STATISTICAL, TOTAL, Budget, Variation
from lightning_uq.selection.fitting.export import write_interactions, write_root
from lightning_uq.selection.fitting.likelihood import SIGNAL_STRENGTH, SIMULATION, Templates
from lightning_uq.selection.summary import fitted, summarise

FORMAT = "lightning_uq.selection"
# What may be set for SPINE's output, and what more for a run.
_FILE_KEYS = ("select.", "prior.", "conformal.level", "wandb.", "report.enabled")
RUN_KEYS = (*_FILE_KEYS, *DETECTOR_KEYS, "calibration.", "shift.pitch_mm")

_RESULTS, _WORKSPACE = "selection.json", "workspace.json"
_ROOT, _INTERACTIONS = "selection.root", "interactions.csv"
_VARIATION = re.compile(r"variation\.([a-z]\w*)(?:\.(up|down))?", re.ASCII)
_TAKEN = re.compile(rf"{STATISTICAL}|{MODEL}(_\d+)?|{TOTAL}|{SIGNAL_STRENGTH}|{SIMULATION}")
_ALL_DIGITS = 17

_log = logging.getLogger(__name__)


def select(
    source: Run | Location,
    selection: Location,
    files: Location | Sequence[Location] = (),
    overrides: Iterable[str] = (),
    *,
    output: Location,
) -> dict[str, Any]:
    """Select interactions, and write their yields, error budget and report to a folder.

    Args:
        source: A finished run of the task mpv, or SPINE's HDF5 output.
        selection: A YAML file, or `1mu1p`, `1muNp`, `numu_inclusive` or `1eNp`.
        files: For a run, the events to use in place of its test split. For SPINE, more output.
        overrides: `select.*` and other test-time settings, and `variation.NAME=FILE`.
        output: The folder. What an earlier selection wrote there is replaced.

    Returns:
        The content of its `selection.json`.
    """
    folder, chosen = Path(output).expanduser(), load_selection(selection)
    before, changes = stamp_of(folder / _RESULTS), parse_overrides(overrides)
    variations = _pop_variations(changes)
    _check_output(folder)
    reader, config, locations = _open(source, chosen, locations_of(files), changes)
    # A wrong name should be found before the long work.
    for named in filter(None, [config.select.observed, *chain(*variations.values())]):
        find_files(named)
    with sole_writer(folder / _RESULTS, before):
        (analysis,) = analyse(reader, chosen, config, locations)
        observed = _observed(reader, analysis, config.select.observed)
        if isinstance(reader, RunSource) and analysis.scored.is_labelled:
            vary_detector(reader, [analysis])
        for name, sides in variations.items():
            _add_variation(reader, analysis, name, sides)
        analysis.notes += [*reader.notes, *_left_out(reader, analysis)]
        result = _write(folder, analysis, observed, reader.paths)
        if config.report.enabled:
            _log.info(f"Wrote {write_selection_report(folder, result, analysis.classes)}")
        else:
            (folder / PAGE).unlink(missing_ok=True)
    _track(config, folder, result, source)
    return result


def _open(
    source: Run | Location, selection: Selection, files: list[str], changes: dict[str, Any]
) -> tuple[Source, Config, list[str]]:
    """Return the source, its settings, and the sample's files as they were named."""
    path = source.path if isinstance(source, Run) else Path(source).expanduser()
    if path.is_dir() and any(any(path.glob("*/" * depth + "run.json")) for depth in range(3)):
        run = Run(path)
        # That a sweep was made without a report says nothing about this folder's.
        config = retest_config(run, {"report.enabled": True} | changes, RUN_KEYS)
        # To name a preset also sets `detector.apply`, which is then meant for the simulation only.
        is_asked = "detector.apply" in changes and bool(config.detector.apply)
        paths = find_files(files) if files else []
        reader = RunSource({run: config}, paths, selection, simulates_observed=is_asked)
        return reader, config, files
    if others := [key for key in changes if not key.startswith(_FILE_KEYS)]:
        raise InputError(
            f"{others[0]} is no setting for SPINE's output. Those start with "
            f"{', '.join(_FILE_KEYS)} or variation."
        )
    # The config would hold them to the five classes of mpv, and SPINE has six.
    shares = changes.pop("prior.shares", None)
    config, files = build_config(changes), [str(path), *files]
    config.prior.shares = ESTIMATE if str(shares).lower() == ESTIMATE else shares
    return SpineSource(find_files(files), selection), config, files


def _pop_variations(changes: dict[str, Any]) -> dict[str, list[list[str]]]:
    """Take out the keys `variation.*`, and return each name's files at +1σ and any at −1σ."""
    found: dict[str, dict[str, list[str]]] = {}
    for key in [key for key in changes if key.split(".")[0] == "variation"]:
        value, match = changes.pop(key), _VARIATION.fullmatch(key)
        names = value if isinstance(value, list) else [value]
        if not match or not names or not all(each and isinstance(each, str) for each in names):
            raise InputError(
                f"{key} must have the form variation.NAME.up=FILE or variation.NAME.down=FILE, "
                "with a name of letters, digits and _"
            )
        if _TAKEN.fullmatch(match[1]):
            raise InputError(f"{key}: the results have a '{match[1]}' already. Use another name.")
        if not match[2] and len(names) > 1:
            raise InputError(f"say which side these files are, as {key}.up=… and {key}.down=…")
        if found.setdefault(match[1], {}).setdefault(match[2] or "up", names) is not names:
            raise InputError(f"variation.{match[1]}.up is set twice")
    for name, sides in found.items():
        if "up" not in sides:
            raise InputError(f"variation.{name}.down needs variation.{name}.up")
    return {n: [each[side] for side in ("up", "down") if side in each] for n, each in found.items()}


def _check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file. Name a folder.")
    if any((folder / name).exists() for name in ("run.json", MANIFEST, "networks")):
        raise InputError(f"{folder} holds runs and their report. Name a folder of its own.")
    earlier = read_json(folder / _RESULTS) if (folder / _RESULTS).is_file() else None
    if not (isinstance(earlier, dict) and earlier.get("format") == FORMAT):
        for name in (_RESULTS, _WORKSPACE, _ROOT, _INTERACTIONS, PAGE):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists already. Choose another output.")


def _add_variation(source: Source, analysis: Analysis, name: str, sides: list[list[str]]) -> None:
    if name in analysis.variations:
        raise InputError(f"variation.{name} is a nuisance of the detector too. Use another name.")
    nominal, analysis.variations[name] = analysis.scored, []
    for files in sides:
        varied = score_files(source, analysis.selector, files)
        try:
            if varied.is_labelled != nominal.is_labelled:
                raise InputError("both it and the sample must have truth, or neither")
            side = Variation.matched(nominal.ids, varied.ids, analysis.selector.counts(varied))
        except InputError as error:
            raise InputError(f"variation.{name}, {', '.join(files)}: {error}") from error
        if not side.present.all():
            analysis.notes.append(
                f"{', '.join(files)} has {side.present.sum():,} of the {len(side.present):,} "
                "events. Its shift is measured on those, and scaled to the whole sample."
            )
        analysis.variations[name].append(side)


def _observed(source: Source, analysis: Analysis, files: list[str] | None) -> np.ndarray | None:
    if not files:
        return None
    data = score_files(source, analysis.selector, files, is_observed=True)
    return (data.weight @ analysis.selector.counts(data)).reshape(2, -1).sum(axis=0)


def _left_out(source: Source, analysis: Analysis) -> Iterator[str]:
    """Say which terms the budget lacks, and why."""
    is_labelled = analysis.scored.is_labelled
    if analysis.scored.members == 1:
        yield (
            "The budget has no model term, since this model gives one answer for each particle. An "
            "ensemble or a method with passes gives one."
        )
    if not is_labelled:
        yield "These events have no truth, so there is no efficiency, purity or workspace."
    elif not analysis.variations:
        cure = "Give varied files as variation.NAME=FILE."
        if isinstance(source, RunSource) and not source.response:
            cure = "An ideal detector has no nuisances: train with detector.preset=icarus."
        yield f"The budget has no detector term. {cure}"
    if is_labelled and isinstance(source, RunSource) and source.response:
        fixed = [name for name in source.response.nuisances if name not in source.nuisances]
        if fixed:
            yield f"These events are measured already, so {', '.join(fixed)} cannot be varied."
    if is_labelled:
        yield "The budget has no flux or cross-section term."
    if is_labelled and not (isinstance(source, SpineSource) and source.only_neutrinos):
        yield "No interaction is marked as a neutrino's, so any that has the topology is signal."


def _write(
    folder: Path, analysis: Analysis, observed: np.ndarray | None, paths: Sequence[Path]
) -> dict[str, Any]:
    selector, scored, notes = analysis.selector, analysis.scored, analysis.notes
    budget = Budget(selector.tally(scored, analysis.variations))
    templates, fit, workspace = Templates.of(budget), None, None
    if unresolved := [name for name, moves in budget.moves.items() if not moves.any()]:
        notes.append(
            f"These events show no effect of {', '.join(unresolved)} beyond their noise, so it "
            "counts as 0. More events may show one."
        )
    if scatter := budget.model_scatter():
        notes.append(
            f"About {scatter:.0%} of the model variance is members or passes differing at random "
            "on single events, which shrinks in a larger sample."
        )
    elif scored.members > 1 and budget.yields.any():
        notes.append("The model term is 0, since all members or passes give the same yields here.")
    if not budget.yields.any():
        notes.append("Nothing is selected, so there is no workspace. Loosen the cuts.")
    elif scored.is_labelled and not templates.has_signal:
        notes.append("No true signal is selected, so there is no workspace. Add signal events.")
    elif scored.is_labelled:
        counts = budget.yields.reshape(2, -1).sum(axis=0) if observed is None else observed
        workspace, fit = templates.workspace(counts[templates.used]), fitted(templates, counts)
        if not templates.used.all():
            edges = selector.selection.bins
            empty = [f"{edges[n]:g}–{edges[n + 1]:g}" for n in np.flatnonzero(~templates.used)]
            notes.append(
                f"No simulated event is in the bins {', '.join(empty)}, so the workspace and the "
                "fit leave them out, with any data there. Widen the bins."
            )
    result = {"format": FORMAT, "format_version": 1}
    result |= summarise(selector, scored, budget, analysis.classes)
    result |= {"observed": observed, "signal_strength": fit, "files": list(map(str, paths))}
    result = to_jsonable(result | {"notes": list(dict.fromkeys(notes))}, _ALL_DIGITS)
    # First, since it marks the other files as ones that may be replaced.
    write_json(folder / _RESULTS, result)
    if workspace:
        write_json(folder / _WORKSPACE, workspace)
    else:
        (folder / _WORKSPACE).unlink(missing_ok=True)
    write_root(folder / _ROOT, selector, budget, is_labelled=scored.is_labelled, observed=observed)
    write_interactions(folder / _INTERACTIONS, selector, scored)
    return result


def _track(config: Config, folder: Path, result: Mapping[str, Any], source: Run | Location) -> None:
    config = deepcopy(config)
    config.output = str(folder)
    name = (source.path if isinstance(source, Run) else Path(source)).name
    extra = {"study": "select", "selection": result["selection"], "source": name}
    numbers = {key: each for key, each in result.items() if isinstance(each, int | float)}
    with Tracker(config, f"{name}-{result['selection']}", "select", extra, None) as tracker:
        tracker.log_records("selection", [numbers], as_curves=False)
        for table in selection_tables(result):
            tracker.log_records(f"selection_{table.name}", table.records, as_curves=False)
