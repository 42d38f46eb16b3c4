"""Builds a report table whose cells are plain numbers or words, without intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Entry
from lightning_uq.report.tables.report_table import Cell, ReportTable

# Each column's heading and format, by its key in the records.
Columns = Mapping[str, tuple[str, str]]
EntryRows = Sequence[tuple[Entry, Mapping[str, Any]]]


def means(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Average records key by key. One None makes a mean NaN, and text is taken from the first."""
    found = dict(records[0]) if records else {}
    for key, first in found.items():
        if not isinstance(first, str):
            found[key] = float(np.array([each[key] for each in records], float).mean())
    return found


def simple_table(
    name: str, title: str, caption: str, columns: Columns, values: EntryRows
) -> ReportTable:
    rows, records = [], []
    for entry, found in values:
        shown = {key: math.nan if found.get(key) is None else found[key] for key in columns}
        cells = [_cell(value, columns[key][1]) for key, value in shown.items()]
        rows.append([Cell(entry.title), *cells])
        records.append(entry.names | shown)
    headings = ["Method", *(heading for heading, _ in columns.values())]
    return ReportTable(name, title, caption, headings, rows, records)


def _cell(value: Any, style: str) -> Cell:
    return Cell("–" if not isinstance(value, str) and math.isnan(value) else format(value, style))
