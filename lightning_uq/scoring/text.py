"""Predictions as CSV: a `label` column, and a column for each class."""

import csv
import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

import numpy as np

from lightning_uq.data.event import PARTICLE_CLASSES, SEMANTIC_CLASSES, UNKNOWN
from lightning_uq.errors import InputError
from lightning_uq.scoring.blocks import BLOCK_VALUES, Block, PredictionFile, check_class_count

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_LONGEST_LINE = 2**16
_NOT_CLASSES = re.compile(
    r"|#|unnamed: \d+|index|id|row|file|run|subrun|spill|entry|event|item"
    r"|predicted|entropy|aleatoric|epistemic|notes?|remarks?|comments?"
)
# `numpy.savetxt` puts this before its header and footer. A lone # names a column of row numbers.
_COMMENT = re.compile(r"#+ *(?![,;\t|# ])")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*%?\s*", re.IGNORECASE)
_A_PROBABILITY = "a number. Remove any column that is not a class"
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
    columns = _class_columns(header)
    check_class_count(len(columns))
    # Columns that are numbered from 0 say which class they are, in whatever order they stand.
    if columns.keys() == (numbers := dict.fromkeys(map(str, range(len(columns))))).keys():
        columns = {name: columns[name] for name in numbers}
    _log.info(f"Classes: {', '.join(columns)}")
    lines = _rows(file, header, len(columns))
    return PredictionFile(list(columns), _Parser(header.names, columns).blocks(lines))


def _class_columns(header: _Header) -> dict[str, int]:
    names, columns = header.names, dict[str, int]()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"line {header.line}: the column '{twice[0]}' is there twice")
    for column, name in enumerate(names):
        if name != "label" and not _NOT_CLASSES.fullmatch(name):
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


class _Parser:
    def __init__(self, header: Sequence[str], columns: dict[str, int]) -> None:
        self._header, self._columns = header, columns
        self._label = header.index("label")
        self._event = header.index("event") if "event" in header else None
        self._width = max(self._label, self._event or 0, *columns.values()) + 1
        self._codes = {name: code for code, name in enumerate(columns)}
        self._names_are_numbers = any(name.removeprefix("-").isdigit() for name in columns)
        self._saw_a_position = False
        self._order_is_unusual = any(
            set(columns) == set(known) and tuple(columns) != known
            for known in (PARTICLE_CLASSES, SEMANTIC_CLASSES)
        )

    def blocks(self, lines: Iterator[_Line]) -> Iterator[Block]:
        filled = filter(self._has_data, lines)
        lowest, highest = np.full((2, len(self._columns)), [[np.inf], [-np.inf]])
        while part := list(islice(filled, BLOCK_VALUES // len(self._header) // 4 + 1)):
            probs = [[self._number(line, c) for c in self._columns.values()] for line in part]
            lowest, highest = np.min([lowest, *probs], axis=0), np.max([highest, *probs], axis=0)
            labels = np.array([self._class(line) for line in part], np.float64)
            event = None
            if self._event is not None:
                event = np.array([zlib.crc32(row[self._event].strip().encode()) for _, row in part])
            numbers = [number for number, _ in part]
            yield Block(np.array(probs), labels, lambda r, n=numbers: f"line {n[r]}", event=event)  # type: ignore[misc]
        self._check_constant(lowest == highest)

    def _check_constant(self, is_constant: np.ndarray) -> None:
        """Flag a constant column, which may be no class and would shift the others' numbers."""
        if self._names_are_numbers or is_constant.all() or not is_constant.any():
            return
        name = list(self._columns)[is_constant.argmax()]
        doubt = f"'{name}' is the same in every row. If it is not a class, remove that column."
        if self._saw_a_position:
            raise InputError(f"{doubt} If it is one, write the labels as names.")
        _log.warning(doubt)

    def _has_data(self, line: _Line) -> bool:
        number, row = line
        # Files that were joined repeat their header.
        if not "".join(row).strip() or _names(row) == self._header:
            return False
        if len(row) < self._width or "".join(row[len(self._header) :]).strip():
            raise InputError(
                f"line {number} has {len(row)} cells, but the header has {len(self._header)}"
            )
        return True

    def _number(self, line: _Line, column: int, wanted: str = _A_PROBABILITY) -> float:
        number, row = line
        text = row[column].strip().replace("−", "-")
        try:
            # No probability or class has thousands, so a comma is a decimal one.
            value = float(text.removesuffix("%").replace(",", "."))
        except ValueError:
            raise InputError(
                f"line {number}: {self._header[column]} is {text[:40]!r}, which is not {wanted}"
            ) from None
        return value / 100 if text.endswith("%") else value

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
