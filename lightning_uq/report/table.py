"""The comparison of methods: the paper's Table 1, as text and as CSV."""

import csv
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lightning_uq.files import atomic
from lightning_uq.metrics.collection import METRIC_KEYS

# Each printed metric's heading, scale and decimals.
_PRINTED = {
    "accuracy": ("Accuracy", 1, 3),
    "auroc": ("AUROC", 1, 3),
    "w1": ("W1 (nats)", 1, 3),
    "ace": ("ACE (%)", 100, 2),
    "ece": ("ECE (%)", 100, 2),
}
_CLASS_SCORES = {"recall_": "Recall", "iou_": "IoU"}


@dataclass(frozen=True)
class Row:
    """Runs that differ only in their seed, each as the content of its `metrics.json`."""

    title: str
    settings: Mapping[str, str]
    runs: Sequence[Mapping[str, Any]]
    folders: Sequence[str] = ()
    is_ensemble: bool = False

    def class_scores(self, *prefixes: str) -> list[str]:
        return [key for key in self.runs[0] if key.startswith(prefixes)]

    def summary(self, metric: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation. One undefined run leaves both undefined."""
        values = [run[metric] for run in self.runs]
        if None in values:
            return None, None
        return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    data: Sequence[str]
    path: Path

    def __str__(self) -> str:
        headings = ["Seeds", *(heading for heading, _, _ in _PRINTED.values())]
        cells = [
            [_seeds(row), *(_cell(row, m, *_PRINTED[m][1:]) for m in _PRINTED)] for row in self.rows
        ]
        tables = [_tabulate("Method", self.rows, headings, cells)]
        for prefix, title in _CLASS_SCORES.items():
            if rows := [row for row in self.rows if row.class_scores(prefix)]:
                keys = rows[0].class_scores(prefix)
                cells = [[_cell(row, key) for key in keys] for row in rows]
                tables.append(_tabulate(title, rows, [k.removeprefix(prefix) for k in keys], cells))
        items = " or ".join(sorted({f"{row.runs[0]['items']:,}" for row in self.rows}))
        notes = [
            f"Mean ± standard deviation over seeds, on {items} test items.",
            *(f"Data: {data}." for data in self.data),
            f"All metrics: {self.path}",
        ]
        return "\n\n".join([*tables, "\n".join(notes)])

    def save(self) -> None:
        records = [_record(row) for row in self.rows]
        with atomic(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list({key: 0 for record in records for key in record}))
            writer.writeheader()
            writer.writerows(records)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """One run's results, a line for each."""
    lines = [
        (
            name,
            "undefined" if value is None else f"{value:.4f}" if isinstance(value, float) else value,
        )
        for name, value in metrics.items()
    ]
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def _seeds(row: Row) -> str:
    runs, members = len(row.runs), row.runs[0]["members"]
    return f"{runs} × {members} member{'s' * (members > 1)}" if row.is_ensemble else str(runs)


def _tabulate(title: str, rows: Sequence[Row], headings: list[str], cells: list[list[str]]) -> str:
    lines = [
        [row.title, *row.settings.values(), *more] for row, more in zip(rows, cells, strict=True)
    ]
    return tabulate(lines, [title, *rows[0].settings, *headings], disable_numparse=True)


def _cell(row: Row, metric: str, scale: int = 1, decimals: int = 3) -> str:
    figures = [f"{scale * x:.{decimals}f}" for x in row.summary(metric) if x is not None]
    return " ± ".join(figures) or "undefined"


def _record(row: Row) -> dict[str, Any]:
    first = row.runs[0]
    record = {"task": first["task"], "method": first["method"]}
    record |= {key: _as_text(value) for key, value in row.settings.items()}
    record |= {"runs": len(row.runs), "members": first["members"], "items": first["items"]}
    for metric in (*METRIC_KEYS, *row.class_scores(*_CLASS_SCORES)):
        record[metric], record[f"{metric}_std"] = row.summary(metric)
    return record | {"folders": " ".join(row.folders)}


def _as_text(value: str) -> str:
    """Keep a spreadsheet from running a user's words as a formula."""
    is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not value[1:].isdigit()
    return f"'{value}" if is_formula else value
