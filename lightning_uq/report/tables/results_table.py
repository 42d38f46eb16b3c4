"""The table that a sweep prints and saves as `results.csv`: the paper's Table 1."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lightning_uq.metrics.weights import SIZE_KEYS
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.quantities import (
    CLASS_SCORES,
    HEADLINE,
    QUANTITIES,
    Quantity,
    counted,
    item_noun,
    partial_note,
    quantity,
    weights_note,
)
from lightning_uq.runtime.files import write_text
from lightning_uq.runtime.spreadsheet import as_csv

_PRINTED = (*HEADLINE, "ece")
_CALIBRATED = {
    "temperature_value": Quantity("Temperature", 0, decimals=2),
    "temperature_ace": QUANTITIES["ace"],
    "vector_ace": Quantity("Vector ACE", -1, "%", 2),
    "conformal_level": Quantity("Set level", 0, decimals=2),
    "conformal_coverage": Quantity("Coverage", 1),
    "conformal_size": Quantity("Size", -1, decimals=2),
}


@dataclass(frozen=True)
class Row:
    """Runs that differ only in their seed, each as the content of its `metrics.json`."""

    task: str
    method: str
    title: str
    settings: Mapping[str, str]
    runs: Sequence[Mapping[str, Any]]
    folders: Sequence[str] = ()
    is_ensemble: bool = False
    failed: int = 0
    idle_note: str = ""

    def class_scores(self, *prefixes: str) -> list[str]:
        return [key for run in self.runs[:1] for key in run if key.startswith(prefixes)]

    def worst_class(self) -> tuple[str, float] | None:
        """The class that the prediction sets cover least often, and its coverage."""
        sets = self.runs[0].get("conformal", {}) if self.runs else {}
        keys = [key for key in sets if key.startswith("coverage_") and key != "coverage_error"]
        means = {key.removeprefix("coverage_"): self.summary(f"conformal_{key}")[0] for key in keys}
        defined = [(name, mean) for name, mean in means.items() if mean is not None]
        return min(defined, key=lambda pair: pair[1], default=None)

    def summary(self, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation. One undefined run leaves both undefined."""
        outer, _, inner = metric.partition("_")
        is_nested = outer in ("temperature", "vector", "conformal")
        values = [run.get(outer, {}).get(inner) if is_nested else run[metric] for run in self.runs]
        is_mixed = len({run.get("conformal", {}).get("level") for run in self.runs}) > 1
        if None in values or not values or (is_mixed and outer == "conformal"):
            return None, None
        return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class ResultsTable:
    rows: Sequence[Row]
    data: Sequence[str]
    path: Path
    failures: Mapping[str, str] = field(default_factory=dict)
    report: Path | None = None
    missing_runs: int = 0

    def __str__(self) -> str:
        tables = [_tabulate("Method", self.rows, {m: quantity(m) for m in _PRINTED}, seeds=True)]
        for prefix, title in CLASS_SCORES.items():
            if rows := [row for row in self.rows if row.class_scores(prefix)]:
                columns = {key: quantity(key) for key in rows[0].class_scores(prefix)}
                tables.append(_tabulate(title, rows, columns))
        if rows := [row for row in self.rows if row.summary("temperature_value")[0]]:
            tables.append(_tabulate("After calibration", rows, _CALIBRATED, worst_class=True))
        items = " or ".join(sorted({f"{run['items']:,}" for row in self.rows for run in row.runs}))
        nouns = " or ".join(sorted({f"{item_noun(row.task)}s" for row in self.rows}))
        notes = [
            f"Mean ± standard deviation over seeds, on {items or 0} test {nouns}.",
            *dict.fromkeys(filter(None, (weights_note(r) for row in self.rows for r in row.runs))),
            *dict.fromkeys(row.idle_note for row in self.rows if row.idle_note),
            *(f"Data: {data}." for data in self.data),
            *(f"FAILED {title}: {reason}." for title, reason in self.failures.items()),
            f"All metrics: {self.path}",
        ]
        if self.missing_runs:
            notes.insert(0, partial_note(self.missing_runs))
        if self.report:
            notes.append(f"Figures and intervals: {self.report}")
        return "\n\n".join([*tables, "\n".join(notes)])

    def records(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`."""
        records = [_record(row) for row in self.rows]
        blank = {key: None for record in records for key in record}
        partial = {"missing_runs": self.missing_runs} if self.missing_runs else {}
        return [blank | record | partial for record in records]

    def save(self) -> None:
        write_text(self.path, as_csv(self.records()))


def results_table(
    comparisons: Sequence[Comparison], output: Path, failures: Mapping[str, str] | None = None
) -> ResultsTable:
    """A row for each entry. `failures` gives the reason for each failed job, by its title."""
    rows = [
        Row(
            task=comparison.task,
            method=entry.method,
            title=entry.title,
            settings={**comparison.settings, **entry.settings},
            runs=[run.metrics for run in entry.runs],
            folders=[str(run.folder.relative_to(output)) for run in entry.runs if run.folder],
            is_ensemble=entry.is_ensemble,
            failed=entry.failed,
            idle_note=entry.idle_note,
        )
        for comparison in comparisons
        for entry in comparison.entries
    ]
    data = list(dict.fromkeys(comparison.data for comparison in comparisons))
    missing = sum(row.failed for row in rows)
    return ResultsTable(rows, data, output / "results.csv", failures or {}, missing_runs=missing)


def _seeds(row: Row) -> str:
    if not row.runs:
        return "FAILED"
    count = str(len(row.runs))
    if row.is_ensemble:
        count += f" × {counted(row.runs[0]['members'], 'member')}"
    return f"{count}, {row.failed} FAILED" if row.failed else count


def _tabulate(
    title: str,
    rows: Sequence[Row],
    metrics: Mapping[str, Quantity],
    *,
    seeds: bool = False,
    worst_class: bool = False,
) -> str:
    columns = [[title, *(f"{r.title} (idle)" if r.idle_note else r.title for r in rows)]]
    columns += [[key, *(row.settings[key] for row in rows)] for key in rows[0].settings]
    if seeds:
        columns.append(["Seeds", *map(_seeds, rows)])
    columns += [[s.heading, *(_cell(row, m, s) for row in rows)] for m, s in metrics.items()]
    if worst_class:
        found = (row.worst_class() for row in rows)
        columns.append(["Worst class", *(f"{x[1]:.3f} {x[0]}" if x else "" for x in found)])
    return tabulate(zip(*columns, strict=True), "firstrow", disable_numparse=True)


def _cell(row: Row, metric: str, shown: Quantity) -> str:
    mean, spread = row.summary(metric)
    if mean is None:
        return "undefined" if row.runs else ""
    if spread is None or metric == "conformal_level":
        return shown.format(mean)
    return f"{shown.format(mean)} ± {shown.format(spread)}"


def _record(row: Row) -> dict[str, Any]:
    first = row.runs[0] if row.runs else {}
    record: dict[str, Any] = {"task": row.task, "method": row.method, **row.settings}
    record |= {"runs": len(row.runs), "failed": row.failed}
    record |= {"members": first.get("members"), "items": first.get("items")}
    record |= {name: first[name] for name in SIZE_KEYS if name in first}
    for metric in (*QUANTITIES, *row.class_scores(*CLASS_SCORES)):
        record[metric], record[f"{metric}_std"] = row.summary(metric)
    record["folders"] = " ".join(row.folders)
    for metric in (*_CALIBRATED, "temperature_nll", "vector_nll"):
        record[metric], record[f"{metric}_std"] = row.summary(metric)
    return record
