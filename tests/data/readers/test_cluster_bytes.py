import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data.readers.larcv.cluster_bytes import decode_clusters
from tests.data.readers.larcv_files import cluster_bytes

VOXELS = st.tuples(st.integers(0, 2**64 - 1), st.floats(width=32, allow_nan=False))
CLUSTERS = st.lists(st.lists(VOXELS, max_size=4), max_size=4)


@given(CLUSTERS)
def test_it_reads_what_was_written(clusters):
    ids, values, sizes = decode_clusters(cluster_bytes(clusters))
    assert sizes.tolist() == list(map(len, clusters))
    voxels = [voxel for cluster in clusters for voxel in cluster]
    assert list(zip(ids.tolist(), values.tolist(), strict=True)) == voxels


@given(CLUSTERS, st.data())
def test_an_entry_cut_short_is_refused(clusters, data):
    entry = cluster_bytes(clusters)
    with pytest.raises(InputError):
        decode_clusters(entry[: data.draw(st.integers(0, len(entry) - 1))])


@settings(max_examples=400)
@given(CLUSTERS, st.integers(0, 200), st.integers(0, 12), st.binary(max_size=16))
def test_damage_is_refused_or_every_byte_is_accounted_for(clusters, place, removed, added):
    body = bytearray(cluster_bytes(clusters)[4:])
    place %= len(body) + 1
    body[place : place + removed] = added
    try:
        ids, values, sizes = decode_clusters(struct.pack(">I", 0x40000000 | len(body)) + body)
    except InputError:
        return
    assert len(ids) == len(values) == sizes.sum()
    assert len(body) == 8 + 4 * len(sizes) + 12 * len(ids)


def test_too_many_clusters_are_refused():
    with pytest.raises(InputError, match="past the limit"):
        decode_clusters(cluster_bytes([[]] * 40_000))
