"""Slices of an HDF5 table, without the overhead of h5py's general indexing."""

import h5py
import numpy as np

from lightning_uq.errors import InputError


class Table:
    """Reads ranges of rows from a one-dimensional dataset, or from some of its fields."""

    def __init__(self, dataset: h5py.Dataset, fields: tuple[str, ...] = ()) -> None:
        self._dataset, (self._length,) = dataset, dataset.shape
        self._dtype = np.dtype([(n, dataset.dtype[n]) for n in fields]) if fields else dataset.dtype
        self._type = h5py.h5t.py_create(self._dtype)

    def rows(self, first: int, stop: int) -> np.ndarray:
        if not 0 <= first <= stop <= self._length:
            raise InputError(
                f"rows {first:,} to {stop:,} are asked of '{self._dataset.name}', "
                f"which has {self._length:,}"
            )
        rows = np.empty(stop - first, self._dtype)
        if len(rows):
            space = self._dataset.id.get_space()
            space.select_hyperslab((first,), rows.shape)
            self._dataset.id.read(h5py.h5s.create_simple(rows.shape), space, rows, self._type)
        return rows
