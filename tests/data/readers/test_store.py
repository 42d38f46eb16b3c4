import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.utils.data import DataLoader

from lightning_uq import InputError
from lightning_uq.data import Event, open_events, sample_path, write_events
from tests.factories import assert_same_event, event_of, line


@st.composite
def bare_events(draw):
    voxels = draw(st.integers(0, 30))
    return Event(
        coords=draw(arrays(np.int32, (voxels, 3), elements=st.integers(-32767, 32767))),
        energy=draw(arrays(np.float32, voxels, elements=st.floats(0, 1e6, width=32))),
        grid=draw(st.tuples(*[st.integers(1, 20000)] * 3)),
    )


@given(st.lists(bare_events(), max_size=4))
def test_any_events_come_back_exactly_and_in_order(tmp_path_factory, events):
    path = tmp_path_factory.mktemp("store") / "events.h5"
    assert write_events(path, iter(events)) == len(events)
    for written, read in zip(events, open_events(path), strict=True):
        assert_same_event(written, read)


def test_labels_come_back_at_random(multi_events, small_store):
    stored = open_events(small_store)
    for entry in (59, 0, 31, 30):
        assert_same_event(stored[entry], multi_events[entry])
    assert_same_event(stored[-1], multi_events[59])
    with pytest.raises(IndexError):
        stored[60]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path, event = tmp_path / "events.h5", event_of(line((0, 0, 0), (1, 0, 0), 3))
    write_events(path, [event])
    with pytest.raises(InputError, match="event 1 does not carry the same labels"):
        write_events(path, [event, replace(event, semantic=None)])
    assert len(open_events(path)) == 1
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "events.h5"
    write_events(path, [event_of()])
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match="newer"):
        open_events(path)


def test_damaged_voxels_are_reported_with_their_entry(small_store, tmp_path):
    with h5py.File(small_store) as file:
        offset = file["voxels"].id.get_chunk_info(0).byte_offset
    content = bytearray(small_store.read_bytes())
    content[offset + 100 : offset + 110] = bytes(10)
    (tmp_path / "damaged.h5").write_bytes(content)
    with pytest.raises(InputError, match=r"damaged\.h5, entry 0"):
        open_events(tmp_path / "damaged.h5")[0]


def test_an_open_store_serves_worker_processes(multi_events, small_store):
    events = open_events(small_store)
    assert_same_event(events[3], pickle.loads(pickle.dumps(events))[3])
    sizes = list(DataLoader(events, batch_size=None, collate_fn=len, num_workers=2))
    assert sizes == [len(event) for event in multi_events[:60]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"energy": np.float32([1, np.nan])}, "voxel 1 has energy nan"),
        ({"energy": np.float32([-1, 1])}, "voxel 0 has energy -1"),
        ({"coords": np.zeros((2, 3))}, "integers"),
        ({"coords": np.full((2, 3), 40000)}, "limit"),
        ({"semantic": np.array([0, 5])}, "semantic must be"),
        ({"particle": np.array([0, 1])}, "particle must be"),
        ({"particle": np.array([0])}, "shape"),
    ],
)
def test_an_impossible_event_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(event_of(line((0, 0, 0), (1, 0, 0), 2)), **change)


def test_the_bundled_sample_is_whole_and_small():
    multi, single = (open_events(sample_path(kind)) for kind in ("multi", "single"))
    assert (len(multi), multi[-1].grid) == (600, (768, 768, 768))
    assert (len(single), single[-1].grid) == (1500, (1024, 1024, 1024))
    assert sum(sample_path(kind).stat().st_size for kind in ("multi", "single")) < 20e6


def test_an_event_can_be_made_of_lists():
    assert Event(coords=[[1, 2, 3]], energy=[0.5], grid=(9, 9, 9)).coords.sum() == 6


@pytest.mark.parametrize("locking", [None, True, "best-effort", False])
def test_a_store_that_the_user_has_open_too_is_read(multi_events, tmp_path, locking):
    write_events(tmp_path / "events.h5", multi_events[:1])
    with h5py.File(tmp_path / "events.h5", locking=locking) as theirs:
        assert_same_event(open_events(tmp_path / "events.h5")[0], multi_events[0])
        assert len(theirs["events"]) == 1
