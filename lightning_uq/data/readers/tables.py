"""Slices of an HDF5 table, without the overhead of h5py's general indexing."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import deflate
import h5py
import numpy as np

from lightning_uq.errors import InputError

# Each table keeps this much of its inflated chunks.
_CACHE_BYTES = 2**20
# From this many rows on, a copy for each byte of a row is faster than one transposition.
_MANY_ROWS = 256


class Table:
    """Reads ranges of rows from a one-dimensional dataset, or from some of its fields.

    Chunks that are shuffled and gzipped, as the event store's are, are inflated by libdeflate,
    which is nearly three times as fast as HDF5's zlib. All else is left to HDF5.
    """

    def __init__(self, dataset: h5py.Dataset, fields: tuple[str, ...] = ()) -> None:
        self._dataset, (self._length,) = dataset, dataset.shape
        self._dtype = np.dtype([(n, dataset.dtype[n]) for n in fields]) if fields else dataset.dtype
        self._type = h5py.h5t.py_create(self._dtype)
        self._chunk_rows = 0
        if _can_inflate(dataset, self._dtype):
            (self._chunk_rows,) = dataset.chunks
            inflate = partial(_inflate, dataset.id, self._dtype.itemsize, self._chunk_rows)
            kept = _CACHE_BYTES // (self._dtype.itemsize * self._chunk_rows)
            self._chunk = lru_cache(kept)(inflate)

    def rows(self, first: int, stop: int) -> np.ndarray:
        if (planes := self._byte_planes(first, stop)) is None:
            return self._read(first, stop)
        return _unshuffle(planes, self._dtype)

    def columns(self, first: int, stop: int) -> dict[str, np.ndarray]:
        """The same rows, as a contiguous array for each field."""
        fields: Mapping[str, Any] = self._dtype.fields or {}
        if stop - first < _MANY_ROWS or (planes := self._byte_planes(first, stop)) is None:
            rows = self.rows(first, stop)
            return {name: rows[name].copy() for name in fields}
        return {
            name: _unshuffle(planes[offset : offset + dtype.itemsize], dtype)
            for name, (dtype, offset, *_) in fields.items()
        }

    def _byte_planes(self, first: int, stop: int) -> np.ndarray | None:
        """Return the rows as `[bytes of a row, rows]`, or None if HDF5 must read them."""
        if not 0 <= first <= stop <= self._length:
            raise InputError(
                f"rows {first:,} to {stop:,} are asked of '{self._dataset.name}', "
                f"which has {self._length:,}"
            )
        if not self._chunk_rows or first == stop:
            return None
        starts = range(first - first % self._chunk_rows, stop, self._chunk_rows)
        # HDF5 then fills in a chunk that was never written, or says how one is damaged.
        with suppress(deflate.DeflateError, OSError, RuntimeError, ValueError):
            parts = [self._chunk(at)[:, max(first - at, 0) : stop - at] for at in starts]
            return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return None

    def _read(self, first: int, stop: int) -> np.ndarray:
        rows = np.empty(stop - first, self._dtype)
        if len(rows):
            space = self._dataset.id.get_space()
            space.select_hyperslab((first,), rows.shape)
            self._dataset.id.read(h5py.h5s.create_simple(rows.shape), space, rows, self._type)
        return rows


def _can_inflate(dataset: h5py.Dataset, dtype: np.dtype) -> bool:
    """Whether its chunks are small, shuffled and gzipped, with rows laid out as in `dtype`."""
    if not dataset.chunks or dataset.chunks[0] * dtype.itemsize > _CACHE_BYTES:
        return False
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(index) for index in range(creation.get_nfilters())]
    return (
        [each[0] for each in filters] == [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE]
        and filters[0][2] == (dtype.itemsize,)
        and not dtype.hasobject
        and dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)
    )


def _inflate(dataset: h5py.h5d.DatasetID, width: int, rows: int, first: int) -> np.ndarray:
    """Return the chunk that starts at row `first`, as `[bytes of a row, rows]`."""
    # A buffer of our own, so that a damaged index cannot ask for gigabytes.
    buffer = np.empty(width * rows + 1024, np.uint8)
    skipped_filters, packed = dataset.read_direct_chunk((first,), out=buffer)
    if skipped_filters:
        raise ValueError("this chunk was stored without some filter")
    planes = np.frombuffer(deflate.zlib_decompress(packed, width * rows), np.uint8)
    return planes.reshape(width, rows)


def _unshuffle(planes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Turn `[bytes of a value, values]` into an array of values."""
    if planes.shape[1] < _MANY_ROWS:
        values = planes.T.copy()
    else:
        values = np.empty(planes.shape[::-1], np.uint8)
        for byte, plane in enumerate(planes):
            values[:, byte] = plane
    return np.frombuffer(values.data, dtype)
