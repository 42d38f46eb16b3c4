"""CSV that a spreadsheet opens as it is meant."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any

Record = Mapping[str, Any]


def as_csv(records: Iterable[Record]) -> str:
    rows = [{_inert(key): _inert(value) for key, value in each.items()} for each in records]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Undefined is empty, and a user's words are never run as a formula."""
    if isinstance(value, str):
        is_formula = value.startswith(("=", "+", "-", "@", "\t", "\r")) and not value[1:].isdigit()
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
