"""Predictions as CSV: a `label` column, and a column for each class."""

import csv
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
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
    r"|unnamed: \d+|index|id|row|file|run|subrun|spill|entry|event|item"
    r"|predicted|entropy|aleatoric|epistemic|notes?|remarks?|comments?"
)
_A_PROBABILITY = "a number. Remove any column that is not a class"
_PREFIX = re.compile(r"^(p|probs?|probability|score|class)[_ .]?(?=\d)|^(p|probs?|score)[_ .]")

_log = logging.getLogger(__name__)

_Line = tuple[int, list[str]]


def from_csv(file: TextIO) -> PredictionFile:
    number, separator, header = _find_header(file)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"line {number}: the column '{twice[0]}' is there twice")
    columns = {
        _PREFIX.sub("", name): column
        for column, name in enumerate(header)
        if name != "label" and not _NOT_CLASSES.fullmatch(name)
    }
    check_class_count(len(columns))
    # Columns that are numbered from 0 say which class they are, in whatever order they stand.
    if columns.keys() == (numbers := dict.fromkeys(map(str, range(len(columns))))).keys():
        columns = {name: columns[name] for name in numbers}
    _log.info(f"Classes: {', '.join(columns)}")
    rows = csv.reader(file, delimiter=separator, skipinitialspace=True)
    lines = ((number + rows.line_num, row) for row in rows)
    return PredictionFile(list(columns), _Parser(header, columns).blocks(lines))


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    # A title can have the word in it too, so spaces are the last resort, and only on line 1.
    for separators, lines in ((_SEPARATORS, _LINES_ABOVE_HEADER + 1), (" ", 1)):
        file.seek(0)
        for number in range(1, lines + 1):
            line = file.readline(_LONGEST_LINE).rstrip("\r\n")
            for separator in separators:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = [cell.strip().lower() for cell in cells]
                if "label" in names and len(names) > 1:
                    return number, separator, names
    raise InputError(
        "no header with a 'label' column was found. A CSV file needs that, and a column of "
        "probabilities for each class. Predictions can also be HDF5 or .npz."
    )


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
        if not "".join(row).strip() or [cell.strip().lower() for cell in row] == self._header:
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
