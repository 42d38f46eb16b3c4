"""`check`: does a file look like what a run was calibrated on, and if not, does it matter?"""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event_files import Location, find_files
from lightning_uq.errors import InputError
from lightning_uq.experiment.checking.comparison import LEVEL, Comparison, compare
from lightning_uq.experiment.checking.files import CheckedFiles
from lightning_uq.experiment.checking.findings import (
    differences,
    expectation,
    plot_points,
    quantity_rows,
)
from lightning_uq.experiment.checking.pulls import fit_pulls, with_pull_errors
from lightning_uq.experiment.checking.reducer import Reducer
from lightning_uq.experiment.checking.reference import HeldOutEvents, Reference, missing_truth
from lightning_uq.experiment.checking.sums import Sums
from lightning_uq.experiment.checking.variations import Variations
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    DETECTOR_KEYS,
    as_run,
    changes_for,
    note_calibration,
    retest_config,
)
from lightning_uq.experiment.launch.devices import computing
from lightning_uq.experiment.runs import Run
from lightning_uq.report.check import check_output, write_check_report
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import to_jsonable

FEWEST_EVENTS, FEWEST_HELD_OUT = 30, 20
_MOST_UNSCORED = 0.1
_EXPECTED = ("accuracy", "accuracy_error", "coverage", "coverage_error")

Result = dict[str, Any]


def check(
    run: Run | Location,
    path: Location | Sequence[Location],
    overrides: Iterable[str] = (),
    *,
    output: Location | None = None,
) -> Result:
    """Test events against a run's own held-out ones. No label of theirs is used.

    Args:
        run: A finished run, or its folder.
        path: A file, folder, glob or list of these.
        overrides: Test-time settings, as `key=value`. Those of `detector` and `data.products` act
            on the files. `data.path` says where the run's own data is now.
        output: A folder for `report.html`, its plots and `check.json`.

    Returns:
        What `check --json` prints. docs/check.md lists the keys.
    """
    run = as_run(run)
    folder = None if output is None else Path(output).expanduser()
    if folder:
        check_output(folder)
    changes = {"launch.threads": 0} | changes_for(run, overrides)
    free = ("calibration.", *CONFORMAL_KEYS, *DETECTOR_KEYS)
    of_files = retest_config(run, changes | {"data.path": None}, free)
    detector_keys = [key for key in changes if key.startswith("detector.")]
    own = {k: v for k, v in changes.items() if not k.startswith(("detector.", "data.products."))}
    config = retest_config(run, {k: v for k, v in own.items() if k != "data.path"}, free)
    if "data.path" in own:
        config.data.path = retest_config(run, own, free).data.path
    note_calibration(run, config)
    with ranks.alone(), computing(config):
        reducer = Reducer(config, run)
        files = CheckedFiles(find_files(path), of_files, detector_keys)
        result, plots = _check(config, run, reducer, files)
    result = to_jsonable(result)
    if folder:
        write_check_report(folder, result, plots)
    return result


def _check(
    config: Config, run: Run, reducer: Reducer, files: CheckedFiles
) -> tuple[Result, Result]:
    result = _without_verdict(run, len(files.events), reducer.module.classes)
    first = files.first_filled()
    if not first or len(files.events) < FEWEST_EVENTS:
        return _too_few(result, len(files.events) if first else 0), {}
    missing = missing_truth(first, is_graph=reducer.is_graph)
    held_out = HeldOutEvents(config, run, reducer, missing)
    reference = held_out.reference()
    result["reference_events"] = len(reference.sums)
    if reference.sums.effective_events < FEWEST_HELD_OUT:
        result["notes"].append(
            f"The run has too few held-out events: {reference.sums.effective_events:.0f}, where "
            f"{FEWEST_HELD_OUT} are needed. Train it on more."
        )
        return result, {}
    data = files.sums(run, reducer, reference)
    result["notes"] += files.notes(run, reducer)
    if missing:
        result["notes"].append(
            f"The files lack the particles' true {' and '.join(missing)}, so the simulation is "
            "read without that too, also for the expected accuracy."
        )
    if not data or data.effective_events < FEWEST_EVENTS - 1e-6:
        return _too_few(result, data.effective_events if data else 0), {}

    found = compare(data, reference.sums)
    pulls = fit_pulls(found, reference.templates)
    result |= _verdict(found, reference, result["classes"]) | _pulls(pulls, reference.variations)
    samples = {"simulation": (reference.sums, found)}
    if found.verdict == "detector":
        result["notes"] += _impossible(result["pulls"], reference.variations)
        try:
            moved = held_out.at_pulls(reference.variations, result["pulls"])
        except InputError as error:
            result["notes"].append(f"The pulls could not be simulated, since {error}")
        else:
            after = with_pull_errors(compare(data, moved), reference.templates, pulls)
            samples["at_pulls"] = moved, after
            rest = _verdict(after, reference, result["classes"])
            result["unexplained"] = {
                key: rest[key] for key in ("verdict", "p_value", "differences")
            }
    sums, last = list(samples.values())[-1]
    if found.verdict != "detector" or "at_pulls" in samples:
        result |= {f"expected_{k}": v for k, v in expectation(sums, last.weights).items()}
    result |= {f"reference_{k}": v for k, v in expectation(reference.sums).items()}
    for key, values in (
        ("shares", last.shares),
        ("share_errors", last.share_errors),
        ("reference_shares", found.simulated_shares),
    ):
        result[key] = dict(zip(result["classes"], values.tolist(), strict=True))
    result["notes"] += _unscored(reference.sums["items"])
    if sets := reducer.module.calibration:
        result["set_level"] = sets.level
    return result, _plots(data, samples, reference)


def _unscored(items: np.ndarray) -> list[str]:
    """`items` is `[events, parts]`, and its last part counts those that have no label."""
    if (share := items[:, -1].sum() / max(items.sum(), 1e-300)) < _MOST_UNSCORED:
        return []
    return [
        f"The run does not score {share:.0%} of the simulation's particles or voxels, and the "
        "files do not say which those are. The class shares assume that they stay as they are, "
        "and can be off by several times their errors."
    ]


def _impossible(pulls: dict[str, float], variations: Variations) -> list[str]:
    possible = {name: variations.nearest_possible(name, pull) for name, pull in pulls.items()}
    return [
        f"No detector has a {name} pull of {pull:+.1f}, so these events differ in a way that the "
        f"pulls do not describe. The expected accuracy is for {possible[name]:+.1f}."
        for name, pull in pulls.items()
        if abs(possible[name] - pull) > 0.05
    ]


def _without_verdict(run: Run, events: int, classes: Sequence[str]) -> Result:
    """Every key is always there, so that a monitor need not ask."""
    numbers = [f"{kind}_{name}" for kind in ("expected", "reference") for name in _EXPECTED]
    tables = ("p_values", "pulls", "pull_errors", "pull_meanings", "shares", "share_errors")
    return {
        "run": str(run.path),
        "events": events,
        "verdict": "too_few",
        "level": LEVEL,
        **dict.fromkeys(("compatible", "p_value", "reference_events", "unexplained", "set_level")),
        **dict.fromkeys(numbers),
        **{name: {} for name in (*tables, "reference_shares")},
        "classes": list(classes),
        "differences": [],
        "quantities": [],
        "notes": [],
    }


def _too_few(result: Result, usable: float) -> Result:
    note = f"A verdict needs {FEWEST_EVENTS} events, and the files have {result['events']:,}."
    if usable < result["events"]:
        note += f" Being empty, weighted or without items, they count as {math.floor(usable):,}."
    return result | {"notes": [note, *result["notes"]]}


def _verdict(found: Comparison, reference: Reference, classes: Sequence[str]) -> Result:
    rows = quantity_rows(found, reference.variations.geometry, classes)
    return {
        "verdict": found.verdict,
        "compatible": found.verdict == "compatible",
        "p_value": found.p_value,
        "p_values": found.p_values,
        "differences": differences(rows, found),
        "quantities": rows,
    }


def _pulls(pulls: dict[str, tuple[float, float]], variations: Variations) -> Result:
    in_words = variations.in_words
    return {
        "pulls": {name: pull for name, (pull, _) in pulls.items()},
        "pull_errors": {name: error for name, (_, error) in pulls.items()},
        "pull_meanings": {name: in_words(name, pull) for name, (pull, _) in pulls.items()},
    }


def _plots(data: Sums, samples: dict[str, tuple[Sums, Comparison]], reference: Reference) -> Result:
    geometry, first = reference.variations.geometry, samples["simulation"][1]
    plots = {"data": plot_points(data, np.ones(1), first.data.peak, geometry)}
    for name, (sums, found) in samples.items():
        peak = found.simulation.peak
        plots[name] = plot_points(sums, found.weights, peak, geometry)
        # The shares are what the weights were fitted to, so they are shown without them.
        plots[name]["shares"] = plot_points(sums, np.ones(sums.parts), peak, geometry)["shares"]
    return plots
