"""`duq`: Dong's dropout significance for a finished run, and studies of its stability."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from lightning_uq.datamodule import EventDataModule
from lightning_uq.errors import InputError, nearest
from lightning_uq.experiment.config.loader import build_config, flat_settings
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.finished_run import (
    DETECTOR_KEYS,
    LOCATION_KEYS,
    REPORT_KEYS,
    as_run,
    caching,
    changes_for,
    check_test_data,
    data_to_test,
    own_data,
    retest_config,
)
from lightning_uq.experiment.evaluation.mixture import MIXED
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run, data_record, home_of, load_model
from lightning_uq.experiment.studies.outputs import Folder, log_study, refresh_report, save_study
from lightning_uq.experiment.studies.passes import sample, sampled_by
from lightning_uq.experiment.trial import fit
from lightning_uq.results.run_folder import STUDIES
from lightning_uq.runtime.files import write_text
from lightning_uq.runtime.spreadsheet import as_csv
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import dropout_rate

_RATES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
_ANGLES = range(0, 360, 30)
_STUDY_OF_KEY = {"duq.rates": "dropout", "duq.angles": "rotation"} | dict.fromkeys(
    ("duq.signal", "duq.fractions", "duq.efficiencies", "duq.edges"), "closure"
)

_log = logging.getLogger(__name__)


def duq(run: Folder, overrides: Iterable[str] = (), *, study: str = "closure") -> dict[str, Any]:
    """Sample a run's network many times, and compare calculated with observed probabilities.

    The results are saved in the run's `studies` folder, and the report is written again.

    Args:
        run: A finished run of one network with a softmax, such as `mc_dropout`, or its folder.
        overrides: `duq.*` and other test-time settings, as `key=value`.
        study: `closure` also gives the working points, the stability against the number of
            passes, and median against mean. `rotation` turns the test events. `dropout`,
            `architecture` and `variational` train the networks that they compare.

    Returns:
        For `closure`, its metrics. For the others, `rows` has those of each point.
    """
    run = as_run(run)
    if study not in (names := ("closure", *_STUDIES)):
        raise InputError(f"no study is called {study}. Try {nearest(study, names)}.")
    if run.metrics["method"] != MIXED:
        # This says so if the run's method is a user's own that this process does not know.
        retest_config(run, {})
    if not (sampler := sampled_by(run.metrics["method"])):
        usable = ", ".join(filter(sampled_by, STRATEGIES))
        raise InputError(
            f"`duq` samples one network that gives a softmax, and {run.path} is "
            f"{run.metrics['method']}. Give a run of one of: {usable}."
        )
    changes = changes_for(run, overrides)
    # These keys are accepted as aliases of duq.passes.
    for key in changes.keys() & {f"{method}.passes" for method in STRATEGIES}:
        changes.setdefault("duq.passes", changes.pop(key))
    free = ("duq.", "shift.", *DETECTOR_KEYS, *REPORT_KEYS)
    config = retest_config(run, {"launch.threads": 0} | changes, free)
    if sampler == "mc_dropout" and dropout_rate(config) == 0:
        raise InputError(
            f"{run.path} was trained with model.dropout=0, so its passes are all alike"
        )
    _check_all_used(config, changes, study)
    with caching(config, run):
        data = data_to_test(config, run, is_saved="data.path" not in changes)
        check_test_data(data, run)
        setup = _StudySetup(run, changes, config, data)
        result = _closure(setup) if study == "closure" else _compare(setup, study)
    refresh_report(home_of(run), config)
    return result


def _check_all_used(config: Config, changes: Mapping[str, Any], study: str) -> None:
    for key in changes:
        if _STUDY_OF_KEY.get(key, study) != study:
            raise InputError(f"{key} has no effect here. It is for --study {_STUDY_OF_KEY[key]}.")
        if _STUDY_OF_KEY.get(key) == "closure" and not config.duq.signal:
            raise InputError(f"{key} needs duq.signal, the class to select")
    if study == "rotation" and "shift.rotation_deg" in changes:
        raise InputError("give the rotation study its angles as duq.angles")


@dataclass(frozen=True)
class _StudySetup:
    run: Run
    changes: dict[str, Any]
    config: Config
    data: EventDataModule

    def as_trained(self) -> Config:
        """Return the run's training config, with this command's paths, devices and logging."""
        keys = (*LOCATION_KEYS, *REPORT_KEYS)
        kept = {key: value for key, value in self.changes.items() if key.startswith(keys)}
        config = retest_config(self.run, kept, REPORT_KEYS)
        config.data.cache = self.config.data.cache
        return config

    def describe(self) -> dict[str, Any]:
        """Describe the test data and any shift, for the captions of tables."""
        words = [f"shift.{key}={each:g}" for key, each in self.config.shift.strengths().items()]
        inputs = ("graph.", "image.", "detector.")
        words += [f"{k}={v}" for k, v in self.changes.items() if k.startswith(inputs)]
        known = {file["sha256"] for file in data_record(self.run)["files"]}
        others = [file.path.name for file in self.data.files if file.sha256 not in known]
        return {
            "data": ", with ".join([self.data.describe(), *words]),
            "conditions": ", ".join([*others[:3], *words]) or "nominal",
        }


def _closure(setup: _StudySetup) -> dict[str, Any]:
    run, config = setup.run, setup.config
    sampled = on_devices(config, sample, load_model(run), setup.data, _data_for_cuts(setup))
    result = sampled.result | setup.describe()
    columns = {name: values.tolist() for name, values in sampled.items.items()}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    write_text(run.path / STUDIES / "duq_items.csv", as_csv(rows))
    save_study(run, "duq", result | sampled.plot_data)
    own = [each for each in result["convergence"] if each["centre"] == result["centre"]]
    tables: dict[str, Any] = {
        "duq": (None, [_scalars(result)]),
        "duq_passes": ("passes", own),
        "duq_working_points": ("target", result["working_points"]),
    }
    log_study(run, config, "duq", tables)
    return result


def _data_for_cuts(setup: _StudySetup) -> EventDataModule | None:
    if len(setup.data.split.val) or not setup.config.duq.signal:
        return setup.data
    saved = retest_config(setup.run, {}).data
    for where in (setup.config.data, saved):
        config = deepcopy(setup.config)
        config.data.path, config.data.products = where.path, where.products
        with suppress(InputError):
            return own_data(config, setup.run)
    _log.warning("There are no working points, since the run's validation events are gone.")
    return None


# Each point's name, the run to sample, and the settings to sample it with.
_Points = Iterator[tuple[Any, Run, Config]]


def _compare(setup: _StudySetup, study: str) -> dict[str, Any]:
    column, points = _STUDIES[study]
    rows, counts = [], []
    for value, run, config in points(setup):
        _log.info(f"Sampling at {column} {value}")
        sampled = on_devices(config, sample, load_model(run), setup.data).result
        rows.append({column: value} | _scalars(sampled))
        counts.append(sampled["class_counts"])
    result = {"study": study, "subset": sampled["subset"], **setup.describe(), "rows": rows}
    save_study(setup.run, f"duq_{study}", result | {"class_counts": counts})
    step = None if isinstance(value, str) else column
    log_study(setup.run, setup.config, f"duq_{study}", {f"duq_{study}": (step, rows)})
    return result


def _scalars(result: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in result.items() if not isinstance(each, str | list)}


def _rotations(setup: _StudySetup) -> _Points:
    for angle in setup.config.duq.angles or _ANGLES:
        config = deepcopy(setup.config)
        config.shift.rotation_deg = float(angle)
        yield float(angle), setup.run, config


def _rates(setup: _StudySetup) -> _Points:
    if dropout_rate(setup.config) is None:
        raise InputError(f"the task {setup.config.task} has no setting model.dropout to vary")
    rates = sorted(set(setup.config.duq.rates or _RATES))
    return _variants(setup, {rate: {"model.dropout": rate} for rate in rates})


def _architectures(setup: _StudySetup) -> _Points:
    if not (others := TASKS[setup.config.task].architectures):
        raise InputError(f"the task {setup.config.task} lists no `architectures` to compare")
    return _variants(setup, {"as trained": {}, **others})


def _methods(setup: _StudySetup) -> _Points:
    method = (
        setup.config.method if sampled_by(setup.config.method) == "mc_dropout" else "deterministic"
    )
    variants = {"dropout": {"method": method}, "variational": {"method": "variational"}}
    return _variants(setup, variants)


def _variants(setup: _StudySetup, variants: Mapping[Any, Mapping[str, Any]]) -> _Points:
    """Train each variant with the run's config plus its own overrides, and yield it."""
    trained, home = setup.as_trained(), home_of(setup.run)
    own_data(trained, setup.run)
    saved, asked = flat_settings(trained), flat_settings(setup.config)
    configs = {name: build_config(saved | dict(each)) for name, each in variants.items()}
    for name, config in configs.items():
        run = setup.run
        if flat_settings(config) != saved:
            # Another method joins the run's sweep. Another network goes under `studies`.
            is_peer = variants[name].keys() == {"method"} and home != run.path
            config.output = str(home if is_peer else home / STUDIES)
            run = fit(config)
        yield name, run, build_config(asked | dict(variants[name]))


_STUDIES: dict[str, tuple[str, Callable[[_StudySetup], _Points]]] = {
    "rotation": ("degrees", _rotations),
    "dropout": ("rate", _rates),
    "architecture": ("network", _architectures),
    "variational": ("network", _methods),
}
