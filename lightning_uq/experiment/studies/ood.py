"""`ood`: measures how well each method of a sweep detects out-of-distribution particles."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.calibration.novelty import Novelty
from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    DETECTOR_KEYS,
    REPORT_KEYS,
    choose_cache,
    own_data,
    retest_config,
    with_own_detector,
)
from lightning_uq.experiment.evaluation.ood.detection import (
    OodSet,
    find_ood_set,
    novelty_of,
    score_ood,
)
from lightning_uq.experiment.evaluation.ood.novelty import most_novel_events
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Model, Run, load_model, results_of
from lightning_uq.experiment.studies import outputs
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress


def ood(
    folder: outputs.Folder,
    sets: Sequence[Location] = (),
    overrides: Iterable[str] = (),
    *,
    seeds: int | None = None,
) -> list[dict[str, Any]]:
    """Score OOD items against each run's test items, and add the table to the report.

    Args:
        folder: A sweep's output, or one run.
        sets: Files, folders or globs, each one set. Classes in `data.leave_out` are another.
        overrides: `ood.items`, and data, device and logging settings, as `key=value`.
        seeds: How many runs of each method to test. By default, all.

    Returns:
        A row for each run and set.
    """
    changes, rows = parse_overrides(overrides), []
    paths = locations_of(sets)
    groups, report_dir = outputs.runs_under(folder, seeds)
    runs = [run for group in groups for run in group]
    with TemporaryDirectory() as scratch:
        for run in progress(runs, label="testing", unit="run"):
            config = retest_config(
                run, changes, ("ood.", *DETECTOR_KEYS, *REPORT_KEYS), as_saved=True
            )
            choose_cache(config, run, scratch)
            data = own_data(with_own_detector(config, run), run).measured_by(config.detector)
            ood_sets: list[OodSet] = []
            configured = [config.ood.path] if config.ood.path else []
            for path in (None, *([name] for name in paths), *configured):
                each = deepcopy(config)
                each.ood.path = path
                ood_sets += filter(None, [find_ood_set(each, data)])
            if not ood_sets:
                continue
            if len({each.name for each in ood_sets}) < len(ood_sets):
                raise InputError("two of the sets have the same name. Rename one.")
            # Under another detector a set gets a row of its own.
            words = [f"{k}={v}" for k, v in changes.items() if k.startswith("detector.")]
            ood_sets = [replace(each, name=", ".join([each.name, *words])) for each in ood_sets]
            model, novelty = load_model(run), novelty_of(config, run)
            shifted = data.shifted(config.shift)
            results = on_devices(config, score_ood, model, novelty, shifted, ood_sets)
            displays = on_devices(config, _displays, model, novelty, ood_sets) if novelty else {}
            _save(run, results, displays)
            tables = {f"ood/{each['set']}": (None, [each]) for each in results}
            outputs.log_study(run, config, "ood", tables)
            names = {"run": run.path.name, "method": run.metrics["method"]}
            rows += [names | each for each in results]
    if not rows:
        raise InputError(
            "there are no OOD items to detect. Name files of such events, as `simulate --species` "
            "makes them, or train with data.leave_out."
        )
    outputs.refresh_report(report_dir, config)
    return rows


def _displays(
    config: Config, model: Model, novelty: Novelty, sets: Sequence[OodSet]
) -> dict[str, Any]:
    """Return the displays of each set's most novel events, by the set's name."""
    found = {}
    for each in sets if ranks.is_global_zero() else ():
        displays = most_novel_events(config, model, novelty, each.data, each.min_label)
        # These labels say only which items are OOD, and would be read as classes.
        found[each.name] = [one | {"label": [-1] * len(one["label"])} for one in displays]
    return ranks.broadcast(found)


def _save(run: Run, rows: list[dict[str, Any]], displays: dict[str, Any]) -> None:
    """Save the results, and keep earlier ones for OOD sets of other names."""
    earlier = results_of(run).study("ood") or {}
    by_name = {row["set"]: row for row in earlier.get("rows", []) + rows}
    displays = earlier.get("displays", {}) | displays
    outputs.save_study(run, "ood", {"rows": list(by_name.values()), "displays": displays})
