"""A table of the report, and its forms as Markdown and LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

from lightning_uq.report.comparison import Entry
from lightning_uq.report.intervals import Estimate
from lightning_uq.report.quantities import Quantity, partial_note

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{
        "±": r"$\pm$",
        "†": r"\dag{}",
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
        "\n": " ",
        "\r": " ",
    },
}
_MOST_MORE_DECIMALS = 3


@dataclass(frozen=True)
class Cell:
    """Text, or a number with its upper and lower errors and its spread over seeds.

    An `interval`, such as "[0.1, 0.3]", stands in place of errors if it may not hold the number.
    """

    text: str
    above: str = ""
    below: str = ""
    spread: str = ""
    is_bold: bool = False
    interval: str = ""

    def markdown(self) -> str:
        text = f"**{markdown(self.text)}**" if self.is_bold else markdown(self.text)
        if self.above:
            text += f" +{self.above} −{self.below}"
        if self.interval:
            text += f" {markdown(self.interval)}"
        return f"{text} (± {self.spread})" if self.spread else text

    def latex(self) -> str:
        text = rf"\textbf{{{latex(self.text)}}}" if self.is_bold else latex(self.text)
        if self.above:
            text += f"$^{{+{self.above}}}_{{-{self.below}}}$"
        if self.interval:
            text += f" {latex(self.interval)}"
        return rf"{text} ($\pm${self.spread})" if self.spread else text


def number(
    estimate: Estimate, shown: Quantity, *, is_bold: bool = False, sign: str = "", mark: str = ""
) -> Cell:
    """Format an estimate, with more decimals if its errors would otherwise round to 0."""
    if math.isnan(estimate.value):
        return Cell("undefined")
    reach = (estimate.high - estimate.value, estimate.value - estimate.low)
    width = sum(reach) if estimate.is_biased else max(reach)
    enough = (n for n in range(_MOST_MORE_DECIMALS) if float(shown.format(width, "", n)))
    more = next(enough, _MOST_MORE_DECIMALS)

    def written(value: float, sign: str = "") -> str:
        return "" if math.isnan(value) else shown.format(value, sign, more).replace("-", "−")

    text, spread = written(estimate.value, sign) + mark, written(estimate.spread)
    if estimate.is_biased and not math.isnan(width):
        interval = f"[{written(estimate.low, sign)}, {written(estimate.high, sign)}]"
        return Cell(text, spread=spread, is_bold=is_bold, interval=interval)
    return Cell(text, written(reach[0]), written(reach[1]), spread, is_bold)


def with_error(value: float, error: float) -> Estimate:
    """A share and its standard error. An error of 0 only means that nothing varied."""
    if not error > 0:
        return Estimate(value)
    return Estimate(value, max(value - error, 0), min(value + error, 1))


@dataclass
class ReportTable:
    """A table. `records` are its unrounded CSV rows, and its last `paper_columns` are quoted."""

    name: str
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Cell]]
    records: list[dict[str, Any]]
    paper_columns: int = 0

    def mark_partial(self, missing_runs: int) -> None:
        """Say in every format that runs are missing, since a table may travel without its page."""
        self.caption = f"{partial_note(missing_runs)} {self.caption}"
        self.records = [record | {"missing_runs": missing_runs} for record in self.records]

    def markdown(self, subject: str) -> str:
        cells = [[cell.markdown() for cell in row] for row in self.rows]
        table = tabulate(cells, list(map(markdown, self.headings)), "github", disable_numparse=True)
        heading = markdown(f"{self.title} ({subject})")
        return f"## {heading}\n\n{table}\n\n{markdown(self.caption)}\n"

    def latex(self, subject: str) -> str:
        own = len(self.headings) - self.paper_columns
        columns = ("l" * own + "|" + "l" * self.paper_columns).rstrip("|")
        lines = [
            r"% Needs \usepackage{adjustbox}",
            r"\begin{table}",
            rf"\caption{{{latex(f'{self.title} ({subject}). {self.caption}')}}}",
            rf"\begin{{adjustbox}}{{max width=\linewidth,center}}\begin{{tabular}}{{{columns}}}",
            r"\hline",
            " & ".join(map(latex, self.headings)) + r" \\ \hline",
            *(" & ".join(cell.latex() for cell in row) + r" \\[2pt]" for row in self.rows),
            r"\hline",
            r"\end{tabular}\end{adjustbox}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def simple_table(
    name: str,
    title: str,
    caption: str,
    columns: Mapping[str, tuple[str, str]],
    values: Sequence[tuple[Entry, Mapping[str, Any]]],
) -> ReportTable:
    """A table without intervals. `columns` gives a heading and a format for each key of a row."""
    headings = ["Method", *(heading for heading, _ in columns.values())]
    rows, records = [], []
    for entry, found in values:
        shown = {key: math.nan if found.get(key) is None else found[key] for key in columns}
        rows.append([Cell(entry.title), *(plain_cell(shown[k], columns[k][1]) for k in columns)])
        records.append(entry.names | shown)
    return ReportTable(name, title, caption, headings, rows, records)


def plain_cell(value: Any, style: str) -> Cell:
    return Cell("–" if not isinstance(value, str) and math.isnan(value) else format(value, style))


def means(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Average records key by key. One None makes a mean NaN, and text is taken from the first."""
    found = dict(records[0]) if records else {}
    for key, first in found.items():
        if not isinstance(first, str):
            found[key] = float(np.array([each[key] for each in records], float).mean())
    return found


def latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
