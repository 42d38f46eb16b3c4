"""Reads a study's runs into plain numbers, with the report's own intervals and tests."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning_uq.report.comparison import Comparison, Entry, compare
from lightning_uq.report.findings.advice import advise
from lightning_uq.report.intervals import calibration_error, difference, estimate
from lightning_uq.report.nuisance_scans import scans_of
from lightning_uq.report.quantities import HEADLINE
from lightning_uq.report.selection.tables import STUDY as PSEUDO_EXPERIMENTS
from lightning_uq.report.tables.calibration import miscalibrated, scaled
from lightning_uq.results.run_folder import STUDIES, RunResults, find_runs
from lightning_uq.runtime.files import to_jsonable
from scripts.study.sizes import KINDS

# Each method, and the metric in which a conclusion sets it against one deterministic network.
CONCLUSIONS = (
    ("naive_ensemble", "accuracy"),
    ("naive_ensemble", "ace"),
    ("naive_ensemble", "scaled_ace"),
    ("edl_mll", "w1"),
    ("edl_mll", "ace"),
    *((method, "scaled_nll") for method in ("naive_ensemble", "mc_dropout", "laplace", "swag")),
)
_RARE_CLASSES = ("recall_michel", "recall_delta")
_OOD_KEYS = ("set", "unknown_items", "auroc_novelty", "fpr95_novelty", "auroc_entropy")
_SCAN_KEYS = ("shift", "strength", "accuracy", "coverage")


def collect(folder: Path) -> dict[str, Any]:
    """Return the figures of every task that the study has run."""
    tasks = {task: _task(folder, task) for task in KINDS if (folder / "methods" / task).exists()}
    detector = _detector(_comparison(folder / "detector")) if "mpv" in tasks else []
    return to_jsonable({"tasks": tasks, "detector": detector}, digits=5)


def _comparison(folder: Path) -> Comparison:
    found = find_runs(folder)
    if found.missing or len(comparisons := compare(found.runs)) != 1:
        raise SystemExit(
            f"{folder} has unfinished runs, or runs of several settings. Give each study an "
            "--output of its own."
        )
    return comparisons[0]


def _task(folder: Path, task: str) -> dict[str, Any]:
    comparison = _comparison(folder / "methods" / task)
    entries = {entry.method: entry for entry in comparison.entries}
    baseline, first = entries["deterministic"], comparison.first
    variants = {}
    for path in sorted(folder.glob(f"variants/{task}/*")):
        other = _comparison(path)
        (entry,) = other.entries
        variants[path.name] = _row(other, entry) | {"change": _gap(entry, baseline, "accuracy")}
    return {
        "events": first.record["data"]["events"],
        "items": first.metrics["items"],
        "advised": advise(comparison).chosen.title,
        "methods": {name: _row(comparison, entry) for name, entry in entries.items()},
        "conclusions": {
            f"{method} {metric}": _gap(entries[method], baseline, metric)
            for method, metric in CONCLUSIONS
        },
        "variants": variants,
        "ood": {
            entry.method: [_with_errors(row, _OOD_KEYS) for row in study["rows"]]
            for entry, study in comparison.studies("ood")
        },
        "shifts": {
            name: _shifts(entries[name].runs[0]) for name in ("deterministic", "naive_ensemble")
        },
    }


def _row(comparison: Comparison, entry: Entry) -> dict[str, Any]:
    run, after = entry.runs[0], scaled(entry)
    metrics = [*HEADLINE, *(name for name in _RARE_CLASSES if name in run.metrics)]
    failed, error = miscalibrated(comparison), calibration_error(entry, "ace")
    row = {name: asdict(estimate(entry, name)) for name in metrics}
    row |= {f"scaled_{name}": asdict(estimate(after, name)) for name in ("ace", "nll")}
    row["ace"]["fails"] = "ace" in failed[entry, "none"]
    row["scaled_ace"]["fails"] = "ace" in failed[entry, "temperature"]
    return row | {
        "title": entry.title,
        "runs": len(entry.runs),
        "members": run.metrics["members"],
        "is_idle": bool(entry.idle_note),
        "floor": error and error.floor,
        "epochs": len(run.networks[0]["history"]),
        "kept_epoch": run.networks[0]["best_epoch"] + 1,
    }


def _gap(entry: Entry, baseline: Entry, metric: str) -> dict[str, Any]:
    if metric.startswith("scaled_"):
        entry, baseline = scaled(entry), scaled(baseline)
    name, tests = metric.removeprefix("scaled_"), len(CONCLUSIONS) * len(KINDS)
    found = asdict(difference(entry, baseline, name, tests))
    return {key: found[key] for key in ("value", "error", "sign", "has_seeds")}


def _with_errors(row: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key.removesuffix("_error") in keys}


def _shifts(run: RunResults) -> list[dict[str, Any]]:
    return [
        _with_errors(row | {"shift": path.stem.removeprefix("shift_")}, _SCAN_KEYS)
        for path in sorted(run.folder.glob(f"{STUDIES}/shift_*.json"))
        for row in run.study(path.stem)["rows"]
    ]


def _detector(comparison: Comparison) -> list[dict[str, Any]]:
    keys, found = (*_SCAN_KEYS, "accuracy_change"), []
    for entry, scan in scans_of(comparison):
        selection = entry.runs[0].study(PSEUDO_EXPERIMENTS)
        found.append(
            _row(replace(comparison, entries=[entry]), entry)
            | {"vary": scan["nominal"]["vary"], "events": scan["events"]}
            | {"nominal": _with_errors(scan["nominal"], keys)}
            | {"scan": [_with_errors(row, keys) for row in scan["rows"] if row["strength"]]}
            | {"selection": selection and {key: selection[key] for key in ("rows", "budgets")}}
        )
    return found
