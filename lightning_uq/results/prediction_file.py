"""Writes the HDF5 file of predictions, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.prediction import Prediction
from lightning_uq.runtime.files.hdf5 import Hdf5Output, write_hdf5

FORMAT = "lightning_uq.predictions"
_VERSION = 1
_CHUNK_ROWS = 4096
_FLOATS = ("probs", "entropy", "aleatoric", "epistemic", "energy")
_INTEGERS = ("predicted", "label", "file", "event", "item")


class PredictionWriter:
    """Appends rows to an open predictions file. docs/formats.md gives the layout."""

    def __init__(self, output: Hdf5Output, classes: int) -> None:
        self._output, self.file, self.rows = output, output.file, 0
        self._columns: dict[str, h5py.Dataset] = {}
        with output.writing():
            for name in (*_FLOATS, *_INTEGERS):
                row = (classes,) if name == "probs" else ()
                self._create(name, row, np.dtype("<i8" if name in _INTEGERS else "<f8"))

    def set_attributes(self, **values: str | float) -> None:
        with self._output.writing() as file:
            file.attrs.update(values)

    def append(self, prediction: Prediction, **given: np.ndarray) -> None:
        """Add the rows of `prediction`, with the columns that say which they are, and any more."""
        given = {name: each.numpy() for name, each in prediction.extras.items()} | given
        first, self.rows = self.rows, self.rows + len(prediction.probs)
        with self._output.writing():
            for name in sorted(given.keys() - self._columns.keys()):
                self._create(name, given[name].shape[1:], given[name].dtype)
            for name, dataset in self._columns.items():
                values = given[name] if name in given else getattr(prediction, name).numpy()
                dataset.resize(self.rows, axis=0)
                dataset[first:] = values

    def _create(self, name: str, row: tuple[int, ...], dtype: np.dtype) -> None:
        # Floats are nearly random bits, which take long to compress and hardly shrink.
        packed = {"shuffle": True, "compression": "gzip", "compression_opts": 1}
        self._columns[name] = self.file.create_dataset(
            name,
            shape=(0, *row),
            dtype=dtype,
            maxshape=(None, *row),
            chunks=(_CHUNK_ROWS, *row),
            **({} if dtype.kind == "f" else packed),
        )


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
