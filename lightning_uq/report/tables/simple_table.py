"""A table of plain numbers and words, a row for each of some entries."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Entry
from lightning_uq.report.tables.report_table import Cell, ReportTable

# By its key in the records, each column's heading and format.
Columns = Mapping[str, tuple[str, str]]


def means(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Of each number, which one undefined value leaves undefined. Words are the first record's."""
    return {
        key: first
        if isinstance(first, str)
        else float(np.array([each[key] for each in records], float).mean())
        for key, first in (*records, {})[0].items()
    }


def simple_table(
    name: str,
    title: str,
    caption: str,
    entries: Sequence[Entry],
    columns: Columns,
    values: Sequence[Mapping[str, Any]],
) -> ReportTable:
    rows, records = [], []
    for entry, found in zip(entries, values, strict=True):
        shown = {key: math.nan if found.get(key) is None else found[key] for key in columns}
        cells = [_cell(value, columns[key][1]) for key, value in shown.items()]
        rows.append([Cell(entry.title), *cells])
        records.append({"method": entry.method, "title": entry.title} | shown)
    headings = ["Method", *(heading for heading, _ in columns.values())]
    return ReportTable(name, title, caption, headings, rows, records)


def _cell(value: Any, style: str) -> Cell:
    return Cell("–" if not isinstance(value, str) and math.isnan(value) else format(value, style))
