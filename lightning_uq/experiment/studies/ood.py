"""`ood`: how well each method of a sweep flags particles that it was not trained on."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.evaluation.finished_run import (
    PUBLISHING,
    choose_cache,
    own_data,
    retest_config,
)
from lightning_uq.experiment.evaluation.ood import OodSet, find_ood_set, score_ood
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run, load_model
from lightning_uq.experiment.studies.outputs import (
    Folder,
    log_study,
    refresh_report,
    runs_under,
    save_study,
)
from lightning_uq.results.run_folder import RunResults
from lightning_uq.runtime.progress import progress


def ood(
    folder: Folder,
    sets: Sequence[Location] = (),
    overrides: Iterable[str] = (),
    *,
    seeds: int | None = None,
) -> list[dict[str, Any]]:
    """Set each run's test items against unknown ones, and add the table to the report.

    Args:
        folder: A sweep's output, or one run.
        sets: Files, folders or globs, each one set. Classes in `data.leave_out` are another.
        overrides: `ood.items`, and where and on what to work, as `key=value`.
        seeds: How many runs of each method to test. By default, all.

    Returns:
        A row for each run and set.
    """
    changes, rows = parse_overrides(overrides), []
    paths = locations_of(sets)
    groups, home = runs_under(folder, seeds)
    runs = [run for group in groups for run in group]
    with TemporaryDirectory() as scratch:
        for run in progress(runs, label="testing", unit="run"):
            config = retest_config(run, changes, ("ood.", *PUBLISHING), as_saved=True)
            choose_cache(config, run, scratch)
            data = own_data(config, run)
            found: list[OodSet] = []
            named = [[path] for path in paths] + [config.ood.path] * bool(config.ood.path)
            for path in (None, *named):
                each = deepcopy(config)
                each.ood.path = path
                found += filter(None, [find_ood_set(each, data)])
            if not found:
                continue
            if len({each.name for each in found}) < len(found):
                raise InputError("two of the sets have the same name. Rename one.")
            results = on_devices(
                config, score_ood, load_model(run), data.shifted(config.shift), found
            )
            _save(run, results)
            tables = {f"ood/{each['set']}": (None, [each]) for each in results}
            log_study(run, config, "ood", tables)
            names = {"run": run.path.name, "method": run.metrics["method"]}
            rows += [names | each for each in results]
    if not rows:
        raise InputError(
            "there is nothing unknown to flag. Name files of such events, as `simulate --species` "
            "makes them, or train with data.leave_out."
        )
    refresh_report(home, config)
    return rows


def _save(run: Run, rows: list[dict[str, Any]]) -> None:
    """Sets of other names that were tested earlier stay."""
    earlier = (RunResults(run.metrics, {}, run.path).study("ood") or {}).get("rows", [])
    save_study(run, "ood", {"rows": list({row["set"]: row for row in earlier + rows}.values())})
