"""Lays a table out for LaTeX, so that it fits an article's page and needs no package."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "†": r"\dag{}", "×": r"$\times$", "−": "$-$", "–": "--"},
    **{"≥": r"$\geq$", "≤": r"$\leq$", "∞": r"$\infty$", "√": r"$\surd$", "Φ": r"$\Phi$"},
    **{"\n": " ", "\r": " "},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθκλμνξπρστφχψω"
    },
}
# In ems of \footnotesize: the narrowest line of the class `article`, and the space between columns.
_LINE, _GAP = 38.5, 0.6
_WIDEST_COLUMN = 14.0
# Lines of a table that leave room on a page for its caption and notes.
_MOST_LINES = 30


@dataclass(frozen=True)
class Piece:
    """LaTeX that stays on one line, and about how many ems it takes."""

    code: str
    width: float


# Each cell with the width of its column.
_Row = list[tuple[list[Piece], float]]


def escape(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def width_of(text: str) -> float:
    """A little more than the text's width in ems, in Computer Modern."""
    widths = {"iljtfr.,:;'()[] ": 0.36, "0123456789": 0.5, "mwMW%±×−+<>≥=": 0.9}
    return sum(
        next((w for chars, w in widths.items() if char in chars), 0.76 if char.isupper() else 0.52)
        for char in text
    )


def words(text: str, *, bold: bool = False) -> list[Piece]:
    """The text's words. One that is wider than a column is cut."""
    cut = (part for word in text.split() for part in _cut(word))
    if bold:
        return [Piece(rf"\textbf{{{escape(word)}}}", 1.16 * width_of(word)) for word in cut]
    return [Piece(escape(word), width_of(word)) for word in cut]


def _cut(word: str) -> list[str]:
    return re.findall(".{1,13}", word) if width_of(word) > _WIDEST_COLUMN / 1.16 else [word]


def table(
    title: str, notes: str, rows: Sequence[Sequence[list[Piece]]], break_before: int | None = None
) -> str:
    """One or more floats. The first row has the headings.

    Columns that do not fit go into a further block below, which repeats the first column, and rows
    that do not fit into a further float. The column `break_before` always starts a block.
    """
    widths = [_column_width(column) for column in zip(*rows, strict=True)]
    floats: list[list[str]] = [[]]
    room = _MOST_LINES
    for block in _blocks(widths, break_before):
        head, *body = ([(row[c], widths[c]) for c in block] for row in rows)
        shown: list[_Row] = []
        room -= _height(head) + 1
        for row in body:
            if _height(row) > room and (shown or floats[-1]):
                floats[-1] += _tabular(head, shown) if shown else []
                floats.append([])
                shown, room = [], _MOST_LINES - _height(head) - 1
            shown.append(row)
            room -= _height(row)
        floats[-1] += _tabular(head, shown)
    floats[-1].append(rf"\par\medskip\raggedright {_text(notes)}")
    code = []
    for number, content in enumerate(floats):
        caption = f"{title}, continued" if number else title
        code += [r"\begin{table}[!htbp]", rf"\caption{{{_text(caption)}}}"]
        code.append(rf"\footnotesize\centering\setlength{{\tabcolsep}}{{{_GAP / 2}em}}")
        code += [*content, r"\end{table}"]
    return "\n".join(code) + "\n"


def _tabular(head: _Row, body: Sequence[_Row]) -> list[str]:
    def line(row: _Row) -> str:
        return " & ".join(rf"\raggedright {' '.join(p.code for p in cell)}" for cell, _ in row)

    columns = "".join(f"p{{{width:.1f}em}}" for _, width in head)
    return [
        rf"\par\medskip\begin{{tabular}}{{{columns}}}",
        r"\hline",
        rf"{line(head)} \tabularnewline \hline\noalign{{\smallskip}}",
        *(rf"{line(row)} \tabularnewline[2pt]" for row in body),
        r"\hline",
        r"\end{tabular}",
    ]


def _height(row: _Row) -> int:
    return max(_lines(cell, width) for cell, width in row)


def _text(text: str) -> str:
    return " ".join(piece.code for piece in words(text))


def _column_width(cells: Sequence[list[Piece]]) -> float:
    """The widest piece, or more if a cell would otherwise take over three lines."""
    width = max((piece.width for cell in cells for piece in cell), default=1) + 0.1
    while width < _WIDEST_COLUMN and max(_lines(cell, width) for cell in cells) > 3:
        width += 0.5
    return width


def _lines(cell: list[Piece], width: float) -> int:
    count, used = 1, 0.0
    for piece in cell:
        if used and used + piece.width > width:
            count, used = count + 1, 0
        used += piece.width + width_of(" ")
    return count


def _blocks(widths: Sequence[float], break_before: int | None) -> Iterator[list[int]]:
    block = [0]
    for column in range(1, len(widths)):
        is_full = sum(widths[c] + _GAP for c in (*block, column)) > _LINE
        if len(block) > 1 and (is_full or column == break_before):
            yield block
            block = [0]
        block.append(column)
    yield block
