"""`Table` against the arrays that were written, and against h5py."""

import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data import open_events, write_events
from lightning_uq.data.readers.tables import Table

FIELDS = [("step", "<i2", 3), ("energy", "<f4"), ("code", "i1"), ("big", ">i4")]
LENGTH = 1000


def records(dtype):
    noise = np.random.default_rng(0).integers(100, size=LENGTH * dtype.itemsize, dtype=np.uint8)
    return noise.view(dtype)


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "tables.h5", "w") as opened:
        yield opened


def gzipped(file, **options):
    options = {"shape": (LENGTH,), "dtype": FIELDS, "chunks": (100,)} | options
    return file.create_dataset("rows", shuffle=True, compression="gzip", **options)


@given(
    chunk=st.integers(1, LENGTH),
    ends=st.tuples(st.integers(0, LENGTH), st.integers(0, LENGTH)).map(sorted),
    options=st.fixed_dictionaries({"shuffle": st.booleans(), "fletcher32": st.booleans()}),
    align=st.booleans(),
    fields=st.sampled_from([(), ("code", "step"), ("step", "energy", "code", "big")]),
)
def test_any_rows_are_those_written(chunk, ends, options, align, fields):
    written = records(np.dtype(FIELDS, align=align))
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        rows = file.create_dataset("a", data=written, chunks=(chunk,), compression=1, **options)
        table = Table(rows, fields)
        for found in (table.rows(*ends), table.columns(*ends)):
            for name in fields or written.dtype.names:
                np.testing.assert_array_equal(found[name], written[name][slice(*ends)], strict=True)


def test_gzipped_chunks_bypass_hdf5_and_give_arrays_of_the_callers_own(file, monkeypatch):
    written = records(np.dtype(FIELDS))
    table = Table(gzipped(file, data=written, chunks=(600,)))
    monkeypatch.delattr(Table, "_read")
    for first, stop in [(0, 1), (0, 600), (590, 610), (100, LENGTH)] * 2:
        assert table.rows(first, stop).tobytes() == written[first:stop].tobytes()
        for name, column in table.columns(first, stop).items():
            assert column.tobytes() == written[name][first:stop].tobytes()
            column[:] = 0


def test_unwritten_and_unshuffled_chunks_read_as_in_h5py(file):
    written, rows = records(np.dtype(FIELDS)), gzipped(file)
    rows.id.write_direct_chunk((100,), zlib.compress(written[:100].tobytes()), filter_mask=1)
    path = file.filename
    file.close()
    with h5py.File(path) as saved:
        table = Table(saved["rows"])
        assert table.rows(100, 200).tobytes() == written[:100].tobytes()
        assert table.rows(50, 500).tobytes() == saved["rows"][50:500].tobytes()


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_damaged_chunk_is_reported(multi_events, tmp_path, place):
    path = tmp_path / "events.h5"
    write_events(path, multi_events[:2])
    with h5py.File(path) as file:
        chunk = file["voxels"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + int(place * (chunk.size - 1))] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"events\.h5, entry 0 cannot be read.*damaged"):
        open_events(path)[0]
