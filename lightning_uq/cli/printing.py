"""Results as text, or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def format_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> str:
    """As text, only a summary of the calibration."""
    shown = {
        "temperature": ("value", "ace", "nll"),
        "vector": ("ace", "nll"),
        "conformal": ("level", "guaranteed", "coverage", "size"),
    }
    short = {n: {key: metrics[n][key] for key in shown[n]} for n in shown if n in metrics}
    return listing(metrics if as_json else {**metrics, **short}, as_json)


def listing(content: Mapping[str, Any], as_json: bool = False) -> str:
    from tabulate import tabulate

    if as_json:
        return json.dumps(content, indent=2)
    lines = [(name, _in_words(value)) for name, value in content.items()]
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def table(rows: Sequence[Mapping[str, Any]], shown: Sequence[str], as_json: bool = False) -> str:
    from tabulate import tabulate

    if as_json:
        return json.dumps(rows, indent=2)
    cells = [[_in_words(row[name]) for name in shown] for row in rows]
    return tabulate(cells, shown, disable_numparse=True)


def _in_words(value: Any) -> str:
    match value:
        case None:
            return "undefined"
        case float():
            return f"{value:,.4f}"
        case list():
            return ", ".join(map(_in_words, value)) or "none"
        case dict():
            return "\n".join(f"{name}: {_in_words(each)}" for name, each in value.items()) or "none"
    return str(value)
