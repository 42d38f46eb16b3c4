"""A table of the report, and its forms as Markdown and LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

from lightning_uq.report.comparison import Entry
from lightning_uq.report.intervals import Difference, Estimate
from lightning_uq.report.quantities import Quantity, in_task_words, partial_note
from lightning_uq.report.tables import latex
from lightning_uq.runtime.spreadsheet import as_csv

_MOST_MORE_DECIMALS = 3


@dataclass(frozen=True)
class Cell:
    """Text, or a number with its upper and lower errors and its spread over seeds.

    An `interval`, such as "[0.1, 0.3]", stands in place of errors if it may not hold the number.
    A `note` follows in small print.
    """

    text: str
    above: str = ""
    below: str = ""
    spread: str = ""
    is_bold: bool = False
    interval: str = ""
    note: str = ""

    def markdown(self) -> str:
        text = f"**{markdown(self.text)}**" if self.is_bold else markdown(self.text)
        if self.above:
            text += f" +{self.above} −{self.below}"
        if self.interval:
            text += f" {markdown(self.interval)}"
        if self.spread:
            text += f" (± {self.spread})"
        return f"{text} ({markdown(self.note)})" if self.note else text

    def latex(self) -> list[latex.Piece]:
        pieces = latex.words(self.text, bold=self.is_bold)
        if self.above:
            last, errors = pieces.pop(), f"$^{{+{self.above}}}_{{-{self.below}}}$"
            width = last.width + 0.85 * latex.width_of(f"+{self.above}")
            pieces.append(latex.Piece(last.code + errors, width))
        for part in (self.interval, f"(±{self.spread})" if self.spread else ""):
            if part:
                code = latex.escape(part).replace(" ", "~")
                pieces.append(latex.Piece(code, latex.width_of(part)))
        return pieces + latex.words(self.note)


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


def gap_cell(gap: Difference, shown: Quantity) -> Cell:
    """A difference with its whole error, and the range that it must leave to count."""
    if not gap.is_tested:
        return number(gap, shown, sign="+")
    enough = (n for n in range(_MOST_MORE_DECIMALS) if float(shown.format(gap.error, "", n)))
    more = next(enough, _MOST_MORE_DECIMALS)
    value, low, high = (
        shown.format(each, "+", more).replace("-", "−")
        for each in (gap.value, gap.chance_low, gap.chance_high)
    )
    mark = "†" if gap.networks_differ and not gap.has_seeds else ""
    chance = f"±{high[1:]}" if low == f"−{high[1:]}" else f"{low} to {high}"
    error = f"± {shown.format(gap.error, '', more)}"
    return Cell(value + mark, is_bold=gap.is_clear, interval=error, note=f"chance: {chance}")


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
        rows = [[latex.words(heading) for heading in self.headings]]
        rows += [[cell.latex() for cell in row] for row in self.rows]
        own = len(self.headings) - self.paper_columns
        return latex.table(f"{self.title} ({subject})", self.caption, rows, break_before=own)

    def files(self, subject: str) -> dict[str, bytes]:
        """Its content for each suffix."""
        texts = {"csv": as_csv(self.records), "md": self.markdown(subject)}
        return {k: text.encode() for k, text in (texts | {"tex": self.latex(subject)}).items()}

    def use_noun(self, noun: str) -> None:
        """Say `noun` for "item", except in the CSV file, whose columns every task shares."""
        self.title, self.caption = (in_task_words(x, noun) for x in (self.title, self.caption))
        self.headings = [in_task_words(heading, noun) for heading in self.headings]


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


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
