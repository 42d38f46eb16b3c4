"""Collects what `--by` and `--mistakes` ask for, for `score` and `evaluate` alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Self

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.results.failures.bins import By, Edges, find_column, parse_by
from lightning_uq.results.failures.breakdown import Breakdown
from lightning_uq.results.failures.mistakes import LISTED_MISTAKES, Mistakes, with_file_names
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable

_MOST_MISTAKES = 10_000
_BYTES_IN_MEMORY = 2**25
_ALL_DIGITS = 17


@dataclass(frozen=True)
class FailureOptions:
    """The variables to bin by, each with any edges, and how many mistakes to list."""

    by: dict[str, Edges]
    mistakes: int

    @classmethod
    def checked(cls, by: By, mistakes: int | None, *, writes_files: bool) -> Self:
        """By default, mistakes are listed only beside bins or files."""
        names = parse_by(by)
        if mistakes is None:
            mistakes = LISTED_MISTAKES if names or writes_files else 0
        if mistakes not in range(_MOST_MISTAKES + 1):
            raise InputError(f"--mistakes must be from 0 to {_MOST_MISTAKES:,}, not {mistakes}")
        return cls(names, int(mistakes))


class Failures:
    """Accumulates the results in bins and the mistakes. `collect_failures` makes one."""

    def __init__(self, classes: Sequence[str], options: FailureOptions, scratch: IO[bytes]) -> None:
        self._by = options.by
        self.breakdown = Breakdown(classes, options.by, scratch) if options.by else None
        self._mistakes = Mistakes(classes, options.mistakes) if options.mistakes else None

    def add(
        self,
        rows: ItemArrays,
        columns: Mapping[str, np.ndarray],
        *,
        sets: np.ndarray | None = None,
        scaled: np.ndarray | None = None,
        place: Callable[[int], str] | None = None,
    ) -> None:
        """Add items, with their ids and variables as `columns`."""
        if self.breakdown:
            self.breakdown.add(rows, columns, sets, scaled)
        if self._mistakes:
            variables = [found for name in self._by if (found := find_column(name, columns))]
            self._mistakes.add(rows, columns, variables, place)

    def result(self, files: Sequence[Any] = ()) -> dict[str, Any]:
        """Return `by` and `mistakes`, if asked for. `files` are the paths that `file` indexes."""
        found: dict[str, Any] = {}
        if self.breakdown:
            found["by"] = to_jsonable(self.breakdown.result(), _ALL_DIGITS)
        if self._mistakes:
            found["mistakes"] = with_file_names(self._mistakes.result(), files)
        return found


@contextmanager
def collect_failures(classes: Sequence[str], options: FailureOptions) -> Iterator[Failures]:
    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as scratch:
        yield Failures(classes, options, scratch)
