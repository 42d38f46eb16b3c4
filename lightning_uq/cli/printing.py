"""Formats a command's results as text or as JSON."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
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
    if as_json:
        return listing(metrics, as_json)
    rest = {name: each for name, each in metrics.items() if name not in ("by", "mistakes")}
    return "\n\n".join([listing(rest | short), *_failures(metrics)])


def _failures(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield the tables of `--by` and `--mistakes`."""
    shown = (
        *("bin", "class", "items", "effective_events", "accuracy", "coverage", "purity"),
        *("overconfidence", "scaled_overconfidence", "note"),
    )
    for variable, rows in metrics.get("by", {}).items():
        names = [name for name in shown if name in rows[0]]
        known = [
            {name: each for name, each in row.items() if each is not None}
            | {"effective_events": f"{row['effective_events']:,.1f}"}
            for row in rows
        ]
        cells = [[row.get(name, "–") for name in names] for row in map(_with_errors, known)]
        yield tabulate(cells, [variable, *names[1:]], disable_numparse=True)
    if "by" in metrics:
        # Imported here, since it loads torch, which most file commands do without.
        from lightning_uq.results.failures.breakdown import EXPLANATION

        yield textwrap.fill(EXPLANATION, 100)
    if mistakes := metrics.get("mistakes"):
        names = list({name: None for row in mistakes for name in row})
        rows = [row | {"weight": f"{row.get('weight', 1):.4g}"} for row in mistakes]
        yield f"The most confident mistakes:\n{table(rows, names)}"
    elif "mistakes" in metrics:
        yield "There is no mistake."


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
