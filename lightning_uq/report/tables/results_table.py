"""The table that a sweep prints and saves as `results.csv`: the paper's Table 1."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.quantities import (
    CLASS_SCORES,
    HEADLINE,
    QUANTITIES,
    Quantity,
    counted,
    quantity,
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

    def class_scores(self, *prefixes: str) -> list[str]:
        return [key for run in self.runs[:1] for key in run if key.startswith(prefixes)]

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

    def __str__(self) -> str:
        tables = [_tabulate("Method", self.rows, {m: quantity(m) for m in _PRINTED}, seeds=True)]
        for prefix, title in CLASS_SCORES.items():
            if rows := [row for row in self.rows if row.class_scores(prefix)]:
                columns = {key: quantity(key) for key in rows[0].class_scores(prefix)}
                tables.append(_tabulate(title, rows, columns))
        if rows := [row for row in self.rows if row.summary("temperature_value")[0]]:
            tables.append(_tabulate("After calibration", rows, _CALIBRATED))
        items = " or ".join(sorted({f"{run['items']:,}" for row in self.rows for run in row.runs}))
        notes = [
            f"Mean ± standard deviation over seeds, on {items or 0} test items.",
            *(f"Data: {data}." for data in self.data),
            *(f"FAILED {title}: {reason}." for title, reason in self.failures.items()),
            f"All metrics: {self.path}",
        ]
        if self.report:
            notes.append(f"Figures and intervals: {self.report}")
        return "\n\n".join([*tables, "\n".join(notes)])

    def records(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`."""
        records = [_record(row) for row in self.rows]
        blank = {key: None for record in records for key in record}
        return [blank | record for record in records]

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
        )
        for comparison in comparisons
        for entry in comparison.entries
    ]
    data = list(dict.fromkeys(comparison.data for comparison in comparisons))
    return ResultsTable(rows, data, output / "results.csv", failures or {})


def _seeds(row: Row) -> str:
    if not row.runs:
        return "FAILED"
    count = str(len(row.runs))
    if row.is_ensemble:
        count += f" × {counted(row.runs[0]['members'], 'member')}"
    return f"{count}, {row.failed} FAILED" if row.failed else count


def _tabulate(
    title: str, rows: Sequence[Row], metrics: Mapping[str, Quantity], *, seeds: bool = False
) -> str:
    columns = [[title, *(row.title for row in rows)]]
    columns += [[key, *(row.settings[key] for row in rows)] for key in rows[0].settings]
    if seeds:
        columns.append(["Seeds", *map(_seeds, rows)])
    columns += [[s.heading, *(_cell(row, m, s) for row in rows)] for m, s in metrics.items()]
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
    for metric in (*QUANTITIES, *row.class_scores(*CLASS_SCORES)):
        record[metric], record[f"{metric}_std"] = row.summary(metric)
    record["folders"] = " ".join(row.folders)
    for metric in (*_CALIBRATED, "temperature_nll", "vector_nll"):
        record[metric], record[f"{metric}_std"] = row.summary(metric)
    return record
