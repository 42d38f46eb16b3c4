"""Predictions as CSV: a `label` column, one for each class, and any weight, ids and variables."""

import csv
import logging
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

import numpy as np

from lightning_uq.data.event import PARTICLE_CLASSES, SEMANTIC_CLASSES, UNKNOWN
from lightning_uq.errors import InputError
from lightning_uq.scoring.blocks import BLOCK_VALUES, Block, PredictionFile, check_class_count
from lightning_uq.scoring.columns import (
    IDS,
    WEIGHTS,
    event_columns,
    find_classes,
    warn_of_unused_weights,
)

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_LONGEST_LINE = 2**16
_ROWS_THAT_SHOW_THE_CLASSES = 500
_SKIPPED = re.compile(
    r"|#|unnamed: \d+|index|id|row"
    r"|predicted|entropy|aleatoric|epistemic|notes?|remarks?|comments?"
)
# `numpy.savetxt` puts this before its header and footer. A lone # names a column of row numbers.
_COMMENT = re.compile(r"#+ *(?![,;\t|# ])")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*%?\s*", re.IGNORECASE)
_A_PROBABILITY = "a number. If it is no class, name the classes' columns p_<class>"
_GAPS = ("", "na", "n/a", "nan", "none", "null", "-")
_PREFIX = re.compile(r"^(p|probs?|probability|score|class)[_ .]?(?=\d)|^(p|probs?|score)[_ .]")

_log = logging.getLogger(__name__)

_Line = tuple[int, list[str]]


@dataclass(frozen=True)
class _Header:
    """The column names, their line's number, and the separator of the rows below."""

    names: list[str]
    line: int
    separator: str
    is_comment: bool = False


def from_csv(file: TextIO) -> PredictionFile:
    header = _find_header(file)
    undecided = _undecided_columns(header)
    # The classes are not known yet, so take their number as the most that it can be.
    lines = (line for line in _rows(file, header, len(undecided)) if _has_data(line, header.names))
    first = list(islice(lines, _ROWS_THAT_SHOW_THE_CLASSES))
    columns = _class_columns(header.names, undecided, [row for _, row in first])
    check_class_count(len(columns))
    # Columns that are numbered from 0 say which class they are, in whatever order they stand.
    if columns.keys() == (numbers := dict.fromkeys(map(str, range(len(columns))))).keys():
        columns = {name: columns[name] for name in numbers}
    variables = [header.names[c] for c in undecided.values() if c not in columns.values()]
    _log.info(f"Classes: {', '.join(columns)}")
    if variables:
        _log.info(f"Variables: {', '.join(variables)}")
    warn_of_unused_weights(variables)
    parser = _Parser(header.names, columns, variables, [row for _, row in first])
    return PredictionFile(list(columns), parser.blocks(chain(first, lines)), variables=variables)


def _class_columns(
    names: Sequence[str], undecided: dict[str, int], rows: Sequence[list[str]]
) -> dict[str, int]:
    """Return those of the undecided columns that the first rows show to be the classes."""
    columns, label = list(undecided.values()), names.index("label")
    values = np.array([[_number_or_nan(_cell(row, c)) for c in columns] for row in rows])
    known = {*PARTICLE_CLASSES, *SEMANTIC_CLASSES, *(_cell(row, label).lower() for row in rows)}
    is_class = find_classes(
        [names[column] for column in columns],
        values.reshape(len(rows), len(columns)),
        prefixed=np.array([name != names[column] for name, column in undecided.items()], bool),
        known=np.array([name in known for name in undecided], bool),
    )
    return {
        name: c for (name, c), chosen in zip(undecided.items(), is_class, strict=True) if chosen
    }


def _undecided_columns(header: _Header) -> dict[str, int]:
    """Return the columns that are a class or a variable, by the name that the class would have."""
    names, columns = header.names, dict[str, int]()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"line {header.line}: the column '{twice[0]}' is there twice")
    if len(weights := [name for name in names if name in WEIGHTS]) > 1:
        raise InputError(
            f"line {header.line} is ambiguous, with both '{weights[0]}' and '{weights[1]}'. "
            "Remove one."
        )
    for column, name in enumerate(names):
        if name not in ("label", *WEIGHTS, *IDS) and not _SKIPPED.fullmatch(name):
            its_class = _PREFIX.sub("", name)
            if (first := columns.setdefault(its_class, column)) != column:
                raise InputError(
                    f"line {header.line} is ambiguous: '{names[first]}' and '{name}' are both "
                    f"columns of the class '{its_class}'. Remove one."
                )
    return columns


def _find_header(file: TextIO) -> _Header:
    """Find the header, and leave the file at the line below it."""
    lines = [file.readline(_LONGEST_LINE) for _ in range(_LINES_ABOVE_HEADER + 2)]
    if (header := next(_possible_headers([line.rstrip("\r\n") for line in lines]), None)) is None:
        raise InputError(
            "no header with a 'label' column was found. A CSV file needs that, and a column of "
            "probabilities for each class. Predictions can also be HDF5 or .npz."
        )
    file.seek(0)
    for _ in range(header.line):
        file.readline(_LONGEST_LINE)
    return header


def _possible_headers(lines: list[str]) -> Iterator[_Header]:
    """Yield the lines that could be the header, likeliest first. A title can say "label" too."""
    numbered = list(enumerate(lines, 1))
    comments = {n: line[mark.end() :] for n, line in numbered if (mark := _COMMENT.match(line))}
    plain = {n: line for n, line in numbered if n not in comments and line.strip()}
    for number, line in plain.items():
        for names, separator in _splits(line, _SEPARATORS):
            yield _Header(names, number, separator)
    first, first_line = next(iter(plain.items()), (len(lines), ""))
    for names, separator in _splits(first_line, " "):
        yield _Header(names, first, separator)
    rows_begin = next((n for n, line in plain.items() if _is_mostly_numbers(line)), len(lines))
    for number in sorted((n for n in comments if n < rows_begin), reverse=True):
        row = next((line.strip() for n, line in plain.items() if n > number), "")
        for names, separator in _splits(comments[number], f"{_SEPARATORS} "):
            # `savetxt` takes its header as typed, so the rows may have another separator.
            options = (separator, *_SEPARATORS, " ")
            fitting = (s for s in options if len(_cells(row, s)) == len(names))
            yield _Header(names, number, next(fitting, separator), is_comment=True)


def _is_mostly_numbers(line: str) -> bool:
    words = re.findall(rf"[^ {_SEPARATORS}]+", line)
    return 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) > len(words)


def _splits(line: str, separators: str) -> Iterator[tuple[list[str], str]]:
    for separator in separators:
        names = _names(_cells(line, separator))
        if "label" in names and len(names) > 1:
            yield names, separator


def _names(cells: list[str]) -> list[str]:
    # A spreadsheet takes `savetxt`'s mark for part of the first name, and may quote or move it.
    return [cell.strip().lower().removeprefix("# ") for cell in cells]


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _rows(file: TextIO, header: _Header, classes: int) -> Iterator[_Line]:
    """Yield each row with the number of its first line. Refuse a quote that swallows rows."""
    has_ended = False

    def lines() -> Iterator[str]:
        nonlocal has_ended
        yield from ("\n" if header.is_comment and line.startswith("#") else line for line in file)
        has_ended = True

    # The reader's strict mode would also refuse harmless cells, such as `"5 cm" wide`.
    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True)
    number = header.line + 1
    # A cell that passes the reader's limit on length raises csv.Error.
    with suppress(csv.Error):
        for row in reader:
            last = header.line + reader.line_num
            if has_ended or (last > number and _holds_a_row(row, header.separator, classes)):
                break
            yield number, row
            number = last + 1
        else:
            return
    raise InputError(
        f'line {number} opens a quote (") and does not close it, which would hide the rows '
        "below. Close or remove it."
    )


def _holds_a_row(row: list[str], separator: str, classes: int) -> bool:
    """Whether a cell of several lines has a row's worth of numbers in it, and so is no note."""
    cells = (re.split(rf"[\r\n{separator}]", cell) for cell in row if {"\r", "\n"} & set(cell))
    return any(sum(bool(_NUMBER.fullmatch(each)) for each in parts) >= classes for parts in cells)


def _has_data(line: _Line, header: Sequence[str]) -> bool:
    # Files that were joined repeat their header.
    return bool("".join(line[1]).strip()) and _names(line[1]) != header


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _to_number(text: str) -> float:
    # No probability or class has thousands, so a comma is a decimal one.
    value = float(text.removesuffix("%").replace("−", "-").replace(",", "."))
    return value / 100 if text.endswith("%") else value


def _number_or_nan(text: str) -> float:
    try:
        return _to_number(text)
    except ValueError:
        return math.nan


def _is_text(cells: Sequence[str]) -> bool:
    """Whether most of a column's filled cells are no numbers."""
    filled = [cell for cell in cells if cell.lower() not in _GAPS]
    return 2 * sum(math.isnan(_number_or_nan(cell)) for cell in filled) > len(filled)


def _ids(cells: Sequence[str]) -> np.ndarray:
    try:
        return np.array([int(cell) for cell in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array(cells)


class _Parser:
    """Reads rows into blocks. `first_rows` show which variables are text, and the decimal mark."""

    def __init__(
        self,
        header: Sequence[str],
        columns: dict[str, int],
        variables: Sequence[str],
        first_rows: Sequence[list[str]],
    ) -> None:
        self._header, self._columns = header, columns
        self._label = header.index("label")
        self._event = [header.index(name) for name in event_columns(header)]
        self._weight = next((n for n, name in enumerate(header) if name in WEIGHTS), None)
        self._width = max(self._label, self._weight or 0, *self._event, *columns.values()) + 1
        self._ids = {name: header.index(name) for name in IDS if name in header}
        self._variables = {name: header.index(name) for name in variables}
        self._texts = {
            c for c in self._variables.values() if _is_text([_cell(row, c) for row in first_rows])
        }
        marks = set("".join(_cell(row, c) for row in first_rows for c in columns.values()))
        self._thousands_mark = next((a for a, b in (",.", ".,") if marks & {a, b} == {b}), None)
        self._codes = {name: code for code, name in enumerate(columns)}
        self._names_are_numbers = any(name.removeprefix("-").isdigit() for name in columns)
        self._saw_a_position = False
        self._order_is_unusual = any(
            set(columns) == set(known) and tuple(columns) != known
            for known in (PARTICLE_CLASSES, SEMANTIC_CLASSES)
        )

    def blocks(self, lines: Iterator[_Line]) -> Iterator[Block]:
        filled = map(self._checked_width, lines)
        lowest, highest = np.full((2, len(self._columns)), [[np.inf], [-np.inf]])
        while part := list(islice(filled, BLOCK_VALUES // len(self._header) // 4 + 1)):
            probs = [[self._number(line, c) for c in self._columns.values()] for line in part]
            lowest, highest = np.min([lowest, *probs], axis=0), np.max([highest, *probs], axis=0)
            labels = np.array([self._class(line) for line in part], np.float64)
            numbers = [number for number, _ in part]
            yield Block(
                np.array(probs),
                labels,
                lambda r, n=numbers: f"line {n[r]}",  # type: ignore[misc]
                event=self._events(part),
                weight=self._weights(part),
                ids={
                    name: _ids([_cell(row, c) for _, row in part]) for name, c in self._ids.items()
                },
                variables={name: self._variable(part, c) for name, c in self._variables.items()},
            )
        self._check_constant(lowest == highest)

    def _events(self, lines: Sequence[_Line]) -> np.ndarray | None:
        if not self._event:
            return None
        names = ("/".join(_cell(row, column) for column in self._event) for _, row in lines)
        return np.array([zlib.crc32(name.encode()) for name in names])

    def _weights(self, lines: Sequence[_Line]) -> np.ndarray | None:
        if self._weight is None:
            return None
        return np.array([self._quantity(line, self._weight) for line in lines])

    def _variable(self, lines: Sequence[_Line], column: int) -> np.ndarray:
        cells = [_cell(row, column) for _, row in lines]
        if column in self._texts:
            return np.array(cells)
        pairs = zip(lines, cells, strict=True)
        return np.array(
            [math.nan if c.lower() in _GAPS else self._quantity(line, column) for line, c in pairs]
        )

    def _quantity(self, line: _Line, column: int) -> float:
        """Read a weight or a variable, which unlike a probability can have thousands."""
        text, mark = _cell(line[1], column), self._thousands_mark
        if mark and re.fullmatch(rf"[-+]?[1-9]\d?\d?[{mark}]\d\d\d", text):
            raise InputError(
                f"line {line[0]}: {self._header[column]} is {text!r}, where the '{mark}' could "
                "mark thousands or decimals. Write it as the probabilities are, with no thousands "
                "mark."
            )
        return self._number(line, column, "a number")

    def _check_constant(self, is_constant: np.ndarray) -> None:
        """Flag a constant column, which may be no class and would shift the others' numbers."""
        if self._names_are_numbers or is_constant.all() or not is_constant.any():
            return
        name = list(self._columns)[is_constant.argmax()]
        doubt = f"'{name}' is the same in every row. If it is not a class, remove that column."
        if self._saw_a_position:
            raise InputError(f"{doubt} If it is one, write the labels as names.")
        _log.warning(doubt)

    def _checked_width(self, line: _Line) -> _Line:
        number, row = line
        if len(row) < self._width or "".join(row[len(self._header) :]).strip():
            raise InputError(
                f"line {number} has {len(row)} cells, but the header has {len(self._header)}"
            )
        return line

    def _number(self, line: _Line, column: int, wanted: str = _A_PROBABILITY) -> float:
        number, row = line
        text = _cell(row, column)
        try:
            return _to_number(text)
        except ValueError:
            raise InputError(
                f"line {number}: {self._header[column]} is {text[:40]!r}, which is not {wanted}"
            ) from None

    def _class(self, line: _Line) -> float:
        if (name := line[1][self._label].strip().lower()) in self._codes:
            return self._codes[name]
        label = self._number(line, self._label, "a class's number or column, nor -1 for unknown")
        if label == UNKNOWN:
            return label
        if self._names_are_numbers:
            if (name := f"{label:.15g}") not in self._codes:
                raise InputError(
                    f"line {line[0]}: label is {name}, but the classes' columns are named "
                    f"{', '.join(self._columns)}, and a label of -1 is unknown"
                )
            return self._codes[name]
        self._saw_a_position = True
        if self._order_is_unusual:
            self._order_is_unusual = False
            _log.warning(
                f"Labels are read as column numbers from 0 ({', '.join(self._columns)}), which is "
                "not PILArNet's order. Write the labels as names to leave no doubt."
            )
        return label
