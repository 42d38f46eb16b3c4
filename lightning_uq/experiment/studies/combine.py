"""`combine`: one ensemble of any finished runs on the same task and split."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.shifts import Shift
from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.loader import load_config, save_config
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    REPORT_KEYS,
    caching,
    own_data,
    retest_config,
)
from lightning_uq.experiment.evaluation.mixture import MIXED
from lightning_uq.experiment.evaluation.ood.novelty import add_novelty
from lightning_uq.experiment.evaluation.run_record import (
    conditions_of,
    method_settings,
    write_record,
)
from lightning_uq.experiment.evaluation.test_loop import measure, save_results
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Mixture, Run, home_of, load_member, load_model, record_of
from lightning_uq.experiment.studies.outputs import Folder, refresh_report, runs_under
from lightning_uq.experiment.tracking.tracker import Tracker
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import MAX_MEMBERS

_MUST_MATCH = {
    "task": "task",
    "fingerprint": "data",
    "split": "split of the data",
    "inputs": "inputs (graph.*, image.* and data.leave_out)",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Member:
    """An ensemble member. `architecture` hashes its training and test settings, except the seed."""

    folder: Path
    config: Config
    key: str
    architecture: str


def combine(
    runs: Sequence[Folder],
    overrides: Iterable[str] = (),
    *,
    output: str | os.PathLike[str] | None = None,
) -> Run:
    """Average the networks of some runs, which may differ in depth, width, loss or method.

    The result is a run like any other. Its metrics also have `structure`: how much of the
    members' disagreement comes from their architecture, and how much from their seed.

    Args:
        runs: Runs, or folders of them. A network that several have counts once.
        overrides: `conformal.*`, and data, device and logging settings, as `key=value`.
        output: The folder that the new run goes under. By default, that of the first run.
    """
    named = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    found = [run for each in named for group in runs_under(each)[0] for run in group]
    members = _distinct_members(found)
    first = found[0]
    free = ("calibration.", "conformal.", "shift.", *REPORT_KEYS)
    unshifted = {f"shift.{key}": value for key, value in vars(Shift()).items()}
    config = retest_config(first, unshifted | parse_overrides(overrides), free, as_saved=True)
    home = Path(output).expanduser() if output else home_of(first)
    home = home.parent if home == first.path else home
    config.method, config.output = "deterministic", str(home)
    key = digest_of([[[each.key, each.architecture] for each in members], conditions_of(config)])
    folder = home / f"{config.task}-{MIXED}-{key[:10]}"
    saved = deepcopy(config)
    with caching(config, first):
        data = own_data(config, first)
        on_devices(config, _build, saved, first, members, data, folder)
        if "architecture_share_error" not in (metrics := Run(folder).metrics)["structure"]:
            # An earlier release built it, and its share may be biased.
            tested = data.shifted(config.shift)
            measured = on_devices(config, measure, load_model(Run(folder)), tested)
            write_json(folder / "metrics.json", metrics | {"structure": measured["structure"]})
    run = Run(folder)
    if run.metrics["structure"]["architecture_share"] is None:
        _log.warning(
            "Architecture and seed cannot be told apart. That takes two architectures, and two "
            "seeds of at least one."
        )
    elif 1 in Counter(member.architecture for member in members).values():
        _log.warning(
            "An architecture has only one seed, which may be an unlucky one. The error of "
            "architecture_share allows for that. Give each three or more seeds to narrow it."
        )
    refresh_report(home if (home / "networks").is_dir() else folder, config)
    return run


def _distinct_members(runs: Sequence[Run]) -> list[_Member]:
    for run in runs[1:]:
        first_settings, other = (record_of(each)["shared_settings"] for each in (runs[0], run))
        for key, description in _MUST_MATCH.items():
            if first_settings[key] != other[key]:
                raise InputError(
                    f"an ensemble's runs must have the same {description}, and {runs[0].path} and "
                    f"{run.path} do not"
                )
    members = {(each.key, each.architecture): each for run in runs for each in _members(run)}
    if not 2 <= len(members) <= MAX_MEMBERS:
        raise InputError(
            f"an ensemble needs from 2 to {MAX_MEMBERS:,} networks, and these runs have "
            f"{len(members):,}"
        )
    if len({key for key, _ in members}) < len(members):
        _log.warning(
            "Some networks serve two methods, such as deterministic and mc_dropout. They count "
            "twice, and make the architectures look more alike than they are."
        )
    return [members[key] for key in sorted(members)]


def _members(run: Run) -> Iterator[_Member]:
    for number, key in enumerate(record_of(run)["networks"]):
        folder = run.path / "members" / str(number)
        is_mixed = "architectures" in record_of(run)
        config = load_config((folder if is_mixed else run.path) / "config.yaml")
        recipe = read_json(folder / "network.json")["recipe"]
        config.seed = recipe.pop("seed")
        recipe.pop("init_member", None)
        if STRATEGIES[config.method].is_ensemble:
            config.method = recipe["loss"]
        test_settings = method_settings(config)
        yield _Member(folder, config, key, digest_of([recipe, config.method, test_settings]))


def _build(
    config: Config,
    saved: Config,
    first: Run,
    members: Sequence[_Member],
    data: EventDataModule,
    folder: Path,
) -> None:
    distinct = sorted({member.architecture for member in members})
    architectures = [distinct.index(member.architecture) for member in members]
    with ranks.building_together(folder) as draft:
        if not draft:
            return
        weights = [load_member(member.folder) for member in members]
        mixture = Mixture([member.config for member in members], weights, architectures)
        cost = save_results(draft, config, mixture, data)
        add_novelty(draft, config, mixture, data)
        if not ranks.is_global_zero():
            return
        for number, member in enumerate(members):
            shutil.copytree(member.folder, draft / "members" / str(number))
            save_config(member.config, draft / "members" / str(number) / "config.yaml")
        shutil.copy(first.path / "seen_images.npy", draft)
        save_config(saved, draft / "config.yaml")
        record: dict[str, Any] = record_of(first) | {
            "title": "Mixed ensemble",
            "is_ensemble": True,
            "samples": len(members),
            "own_settings": conditions_of(config) | {"architectures": len(distinct)},
            "networks": [member.key for member in members],
            "architectures": architectures,
        }
        write_record(draft, config, record, cost)
        extra_config = {"method": MIXED, "run_folder": folder.name}
        with Tracker(saved, f"{config.task}-{MIXED}", MIXED, extra_config, None) as tracker:
            tracker.log_run(draft)
