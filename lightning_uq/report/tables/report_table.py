"""A table of the report, and its forms as Markdown and LaTeX."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from lightning_uq.report.intervals import Estimate
from lightning_uq.report.quantities import Quantity
from lightning_uq.runtime.spreadsheet import Record

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "×": r"$\times$", "−": "$-$", "–": "--", "\n": " ", "\r": " "},
}
_MOST_MORE_DECIMALS = 3


@dataclass(frozen=True)
class Cell:
    """Text, or a number with the reach of its interval and its spread over seeds."""

    text: str
    above: str = ""
    below: str = ""
    spread: str = ""
    is_bold: bool = False

    def markdown(self) -> str:
        text = f"**{markdown(self.text)}**" if self.is_bold else markdown(self.text)
        interval = f" +{self.above} −{self.below}" * bool(self.above)
        return text + interval + f" (± {self.spread})" * bool(self.spread)

    def latex(self) -> str:
        text = rf"\textbf{{{latex(self.text)}}}" if self.is_bold else latex(self.text)
        interval = f"$^{{+{self.above}}}_{{-{self.below}}}$" * bool(self.above)
        return text + interval + rf" ($\pm${self.spread})" * bool(self.spread)


def number(estimate: Estimate, shown: Quantity, *, is_bold: bool = False, sign: str = "") -> Cell:
    """With more decimals where the interval would otherwise read as 0."""
    if math.isnan(estimate.value):
        return Cell("undefined")
    reach = (estimate.high - estimate.value, estimate.value - estimate.low)
    enough = (n for n in range(_MOST_MORE_DECIMALS) if float(shown.format(max(reach), "", n)))
    more = next(enough, _MOST_MORE_DECIMALS)
    errors = (*reach, estimate.spread)
    above, below, spread = ("" if math.isnan(x) else shown.format(x, "", more) for x in errors)
    text = shown.format(estimate.value, sign, more).replace("-", "−")
    return Cell(text, above, below, spread, is_bold)


@dataclass(frozen=True)
class ReportTable:
    """`records` has its numbers unrounded. The last `borrowed` columns are the paper's."""

    name: str
    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    records: Sequence[Record]
    borrowed: int = 0

    def markdown(self, subject: str) -> str:
        cells = [[cell.markdown() for cell in row] for row in self.rows]
        table = tabulate(cells, list(map(markdown, self.headings)), "github", disable_numparse=True)
        return (
            f"## {markdown(f'{self.title} ({subject})')}\n\n{table}\n\n{markdown(self.caption)}\n"
        )

    def latex(self, subject: str) -> str:
        own = len(self.headings) - self.borrowed
        columns = "l" * own + ("|" + "l" * self.borrowed) * bool(self.borrowed)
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


def latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
