"""The content of `summary.json`. docs/formats.md lists its keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.curves import Curves
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable

_MAX_CLASSES = 20
# Each addition to a histogram has a fixed cost, so small batches wait for more.
ROWS_AT_A_TIME = 2**16


class Summariser:
    """Reduces a stream of predictions to all that the report needs, in a fixed size."""

    def __init__(self, classes: Sequence[str]) -> None:
        if len(classes) > _MAX_CLASSES:
            raise InputError(f"figures take up to {_MAX_CLASSES} classes, not {len(classes):,}")
        self._classes = list(classes)
        self._curves, self._bootstrap = Curves(len(classes)), PoissonBootstrap(classes)
        self._waiting: list[ItemArrays] = []
        self._rows = 0

    def add(self, rows: ItemArrays) -> None:
        """Add a batch. Rows without a label are ignored."""
        self._waiting.append(rows.labelled())
        self._curves.add_earlier(self._waiting[-1])
        self._rows += len(rows)
        if self._rows >= ROWS_AT_A_TIME:
            self._flush()

    def result(self) -> dict[str, Any]:
        self._flush()
        # What is undefined, such as the AUROC of a resample with no mistake, becomes NaN.
        with np.errstate(invalid="ignore", divide="ignore"):
            results = self._bootstrap.result() | self._curves.result()
            return to_jsonable({"classes": self._classes} | results)

    def _flush(self) -> None:
        if self._waiting:
            rows, self._waiting, self._rows = ItemArrays.joined(self._waiting), [], 0
            self._curves.add(rows)
            self._bootstrap.add(rows)
