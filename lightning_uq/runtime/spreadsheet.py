"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any

Record = Mapping[str, Any]


def as_csv(records: Iterable[Record]) -> str:
    rows = [{_escape(key): _escape(value) for key, value in each.items()} for each in records]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _escape(value: Any) -> Any:
    """Turn NaN into an empty cell, and quote text that a spreadsheet would run as a formula."""
    if isinstance(value, str):
        is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not value[1:].isdigit()
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
