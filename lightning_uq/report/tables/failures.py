"""The tables of where a model fails: results in bins of a variable, and confident mistakes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.tables.report_table import Cell, ReportTable
from lightning_uq.results.failures.breakdown import EXPLANATION
from lightning_uq.results.failures.mistakes import IDS, LISTED_MISTAKES, with_file_names

MEASURES = {
    "accuracy": "Accuracy",
    "coverage": "Coverage",
    "overconfidence": "Overconfidence",
    "scaled_overconfidence": "Overconfidence after scaling",
}

_Rows = list[dict[str, Any]]


def failure_tables(comparison: Comparison) -> Iterator[ReportTable]:
    for file_name, variable, rows in breakdowns(comparison.first.summary):
        yield _bins_table(file_name, variable, rows)
    if table := _mistakes_table(comparison):
        yield table


def breakdowns(found: Mapping[str, Any]) -> Iterator[tuple[str, str, _Rows]]:
    """For each variable under `by`, a name that is safe for a file, its own name, and its rows."""
    taken = set()
    for variable, rows in found.get("by", {}).items():
        name = "by_" + re.sub(r"\W", "_", variable.lower(), flags=re.ASCII)[:60]
        while name in taken:
            name += "_"
        taken.add(name)
        yield name, variable, rows


def _bins_table(name: str, variable: str, records: _Rows) -> ReportTable:
    measures = [measure for measure in MEASURES if measure in records[0]]
    rows = [
        [Cell(each["bin"]), Cell(each["class"]), Cell(f"{each['effective_events']:,.0f}")]
        + [_with_error(each[measure], each[f"{measure}_error"]) for measure in measures]
        + [Cell(each["note"])]
        for each in records
    ]
    headings = [variable, "Class", "Effective events", *(MEASURES[m] for m in measures), "Note"]
    return ReportTable(name, f"Results by {variable}", EXPLANATION, headings, rows, records)


def _with_error(value: float | None, error: float | None) -> Cell:
    if value is None:
        return Cell("–")
    text = f"{value:.3f}".replace("-", "−")
    return Cell(text if error is None else f"{text} ± {error:.3f}")


def _mistakes_table(comparison: Comparison) -> ReportTable | None:
    records, shown = [], []
    for entry in comparison.entries:
        run = entry.runs[0]
        files = [file["path"] for file in run.record.get("data", {}).get("files", ())]
        found = with_file_names(run.summary.get("mistakes", ()), files)
        records += [entry.names | each for each in found]
        count = LISTED_MISTAKES if len(comparison.entries) == 1 else 3
        shown += [(entry, each) for each in found[:count]]
    if not records:
        return None
    ids = [name for name in (*IDS, "place") if any(name in each for each in records)]
    columns = [*ids, "label", "predicted", "confidence"]
    rows = [
        [Cell(entry.title), *(Cell(_text(name, each.get(name))) for name in columns)]
        for entry, each in shown
    ]
    caption = (
        "The wrong answers of highest confidence, before scaling, in each method's first run. "
        "The CSV file has the whole list."
    )
    names = ["index" if name == "item" else name for name in ids]
    headings = ["Method", *names, "True class", "Predicted", "Confidence"]
    return ReportTable("mistakes", "The most confident mistakes", caption, headings, rows, records)


def _text(name: str, value: Any) -> str:
    if value is None:
        return "–"
    if name == "confidence":
        return f"{value:.4f}"
    return str(value).rpartition("/")[2] if name == "file" else str(value)
