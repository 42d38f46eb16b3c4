"""Writes the HDF5 file of predictions, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.prediction import Prediction
from lightning_uq.runtime.files.hdf5 import Hdf5Columns, Hdf5Output, write_hdf5

FORMAT = "lightning_uq.predictions"
_VERSION = 1
_CHUNK_ROWS = 4096
_FLOATS = ("probs", "entropy", "aleatoric", "epistemic", "energy")
_INTEGERS = ("predicted", "label", "file", "event", "item")


class PredictionWriter:
    """Appends rows to an open predictions file. docs/formats.md gives the layout."""

    def __init__(self, output: Hdf5Output, classes: int) -> None:
        self._output, self.file = output, output.file
        empty = {name: np.zeros(0, "<f8") for name in _FLOATS}
        empty |= {name: np.zeros(0, "<i8") for name in _INTEGERS}
        empty["probs"] = np.zeros((0, classes))
        # A model's floats are nearly random bits, which take long to compress and hardly shrink.
        plain = (*_FLOATS, "calibrated_probs", "significance", "vacuity")
        self._columns = Hdf5Columns(self.file, _CHUNK_ROWS, uncompressed=plain)
        with output.writing():
            self._columns.append(empty, 0)

    @property
    def rows(self) -> int:
        return self._columns.rows

    def set_attributes(self, **values: Any) -> None:
        with self._output.writing() as file:
            file.attrs.update(values)

    def append(self, prediction: Prediction, **given: np.ndarray) -> None:
        """Add the rows of `prediction`, with the columns that say which they are, and any more."""
        given |= {name: each.numpy() for name, each in prediction.extras.items()}
        own = {n: getattr(prediction, n).numpy() for n in (*_FLOATS, *_INTEGERS) if n not in given}
        self.append_rows(own | given)

    def append_rows(self, columns: dict[str, np.ndarray]) -> None:
        with self._output.writing():
            self._columns.append(columns, len(columns["probs"]))

    def rows_from(self, first: int) -> dict[str, np.ndarray]:
        """Read back the columns, from row `first` to the end."""
        with self._output.writing() as file:
            return {name: file[name][first:] for name in self._columns.names}


@contextmanager
def write_predictions(
    path: Path, *, classes: Sequence[str], files: Sequence[Path]
) -> Iterator[PredictionWriter]:
    with write_hdf5(path) as output:
        with output.writing() as file:
            file.attrs.update(format=FORMAT, format_version=_VERSION, classes=list(classes))
            names = [bytes(name) for name in files]
            file.create_dataset("files", data=names, dtype=h5py.string_dtype())
        yield PredictionWriter(output, len(classes))


def check_version(file: h5py.File) -> bool:
    """Whether this is a predictions file of this project. One that is too new is refused."""
    is_ours = str(file.attrs.get("format")) == FORMAT
    if is_ours and (version := file.attrs["format_version"]) > _VERSION:
        raise InputError(f"predictions format {version} is newer than this release; upgrade")
    return is_ours
