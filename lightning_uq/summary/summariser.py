"""The content of `summary.json`. docs/formats.md lists its keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.summary.curves import Curves
from lightning_uq.summary.resampling import Resampler
from lightning_uq.summary.rows import Rows

_MAX_CLASSES = 20
# Each addition to a tally has a fixed cost, so small batches wait for more.
ROWS_AT_A_TIME = 2**16


class Summariser:
    def __init__(self, classes: Sequence[str]) -> None:
        if len(classes) > _MAX_CLASSES:
            raise InputError(f"figures take up to {_MAX_CLASSES} classes, not {len(classes):,}")
        self._classes = list(classes)
        self._curves, self._resampler = Curves(len(classes)), Resampler(classes)
        self._waiting: list[Rows] = []
        self._rows = 0

    def add(self, rows: Rows) -> None:
        """Rows without a label are passed over."""
        self._waiting.append(rows.labelled())
        self._curves.add_earlier(self._waiting[-1])
        self._rows += len(rows)
        if self._rows >= ROWS_AT_A_TIME:
            self._flush()

    def result(self) -> dict[str, Any]:
        self._flush()
        # What is undefined, such as the AUROC of a resample with no mistake, becomes NaN.
        with np.errstate(invalid="ignore", divide="ignore"):
            return plain(
                {"classes": self._classes} | self._resampler.result() | self._curves.result()
            )

    def _flush(self) -> None:
        if self._waiting:
            rows, self._waiting, self._rows = Rows.joined(self._waiting), [], 0
            self._curves.add(rows)
            self._resampler.add(rows)


def plain(content: Any, digits: int = 7) -> Any:
    """As JSON can hold it, with None for what is undefined."""
    match content:
        case np.ndarray() | np.generic():
            return plain(content.tolist(), digits)
        case dict():
            return {name: plain(value, digits) for name, value in content.items()}
        case list():
            return [plain(value, digits) for value in content]
        case float():
            return float(f"{content:.{digits}g}") if math.isfinite(content) else None
    return content
