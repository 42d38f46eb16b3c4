"""Formats a command's results as text or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate


def format_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> str:
    """Format a run's metrics. The text form shows only the main calibration results."""
    shown = {
        "temperature": ("value", "ace", "nll"),
        "vector": ("ace", "nll"),
        "prior": ("shares", "errors", "expected", "true", "accuracy", "ace", "nll"),
        "conformal": ("level", "guaranteed", "coverage", "size"),
    }
    short = {n: {key: metrics[n][key] for key in shown[n]} for n in shown if n in metrics}
    return listing(metrics if as_json else {**metrics, **short}, as_json)


def listing(content: Mapping[str, Any], as_json: bool = False) -> str:
    if as_json:
        return json.dumps(content, indent=2)
    lines = list(_with_errors(content).items())
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def table(rows: Sequence[Mapping[str, Any]], shown: Sequence[str], as_json: bool = False) -> str:
    if as_json:
        return json.dumps(rows, indent=2)
    cells = [[row.get(name, _format(None)) for name in shown] for row in map(_with_errors, rows)]
    return tabulate(cells, shown, disable_numparse=True)


def _with_errors(content: Mapping[str, Any]) -> dict[str, str]:
    """Format each value, and put any `<name>_error` after it as ±."""
    texts = {name: _format(value) for name, value in content.items()}
    for name in content:
        error = texts.pop(f"{name}_error", None)
        if error and content[name] is not None:
            texts[name] += f" ± {error}"
    return texts


def _format(value: Any) -> str:
    match value:
        case None:
            return "undefined"
        case float():
            return f"{value:,.4f}"
        case list():
            return ", ".join(map(_format, value)) or "none"
        case dict():
            return (
                "\n".join(f"{name}: {text}" for name, text in _with_errors(value).items()) or "none"
            )
    return str(value)
