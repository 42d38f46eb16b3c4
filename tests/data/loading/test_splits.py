from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data.loading.splits import bootstrap, folder_roles, split_events


def _split(roles, seed=0):
    return split_events(
        np.array(roles), val_fraction=0.02, test_fraction=0.18, min_val=60, seed=seed
    )


@pytest.mark.parametrize(
    ("events", "sizes"),
    [
        (100_000, [80_000, 2_000, 18_000]),
        (600, [432, 60, 108]),
        (100, [72, 10, 18]),
        (3, [1, 1, 1]),
    ],
)
def test_the_papers_shares_with_a_floor_on_validation(events, sizes):
    assert [len(part) for part in vars(_split(["train"] * events)).values()] == [*sizes, 0]


@pytest.mark.parametrize(("events", "size"), [(100_000, 2000), (600, 60), (3, 0)])
def test_calibration_events_come_out_of_the_training_ones_alone(events, size):
    shares = {"val_fraction": 0.02, "test_fraction": 0.18, "min_val": 60, "seed": 0}
    without, split = (
        split_events(np.array(["train"] * events), **shares, calibration_fraction=each)
        for each in (0, 0.02)
    )
    assert len(split.calibration) == size
    assert sorted([*split.train, *split.calibration]) == without.train.tolist()
    assert (split.val.tolist(), split.test.tolist()) == (
        without.val.tolist(),
        without.test.tolist(),
    )


def test_fewer_training_events_are_nested_and_change_no_other_part():
    shares = {"val_fraction": 0.1, "test_fraction": 0.2, "min_val": 0, "seed": 0}
    few, more, beyond, whole = (
        split_events(np.array(["train"] * 100), **shares, calibration_fraction=0.1, max_train=most)
        for most in (10, 30, 1000, None)
    )
    assert [len(each.train) for each in (few, more, beyond, whole)] == [10, 30, 60, 60]
    assert set(few.train) < set(more.train) < set(whole.train)
    for part in ("val", "test", "calibration"):
        np.testing.assert_array_equal(getattr(few, part), getattr(whole, part))


@given(st.lists(st.sampled_from(["train", "val", "test"]), min_size=1), st.integers(0, 2**32 - 1))
def test_every_event_is_in_one_part_and_folders_are_kept(roles, seed):
    split = _split(roles, seed)
    assert sorted([*split.train, *split.val, *split.test]) == list(range(len(roles)))
    for part in {"val", "test"} & set(roles):
        assert getattr(split, part).tolist() == [n for n, role in enumerate(roles) if role == part]


def test_a_saved_runs_test_split_never_changes():
    assert _split(["train"] * 20).test.tolist() == [1, 8, 18, 19]


@pytest.mark.parametrize(
    ("paths", "roles"),
    [
        (["/d/train/a.h5", "/d/Val/b.h5", "/d/test/x/c.h5"], ["train", "val", "test"]),
        (["/test/d/train/a.h5", "/test/d/validation/b.h5"], ["train", "val"]),
        (["/test/a.h5", "/test/more/b.h5"], [None, None]),
        (["/d/train/a.h5"], [None]),
        (["/d/training/a.h5", "/d/valid/a.h5", "/d/testing/a.h5"], ["train", "val", "test"]),
        (["/d/train.h5", "/d/Test.h5"], ["train", "test"]),
        (["/d/test.h5", "/d/more.h5"], [None, None]),
    ],
)
def test_folder_roles(paths, roles):
    assert folder_roles([Path(path) for path in paths]) == roles


def test_a_stray_file_beside_split_folders_is_refused():
    with pytest.raises(InputError, match=r"b\.h5 is in no train/"):
        folder_roles([Path("/d/train/a.h5"), Path("/d/b.h5")])


def test_a_resample_sees_63_percent():
    events = np.arange(10_000, 30_000)
    drawn = bootstrap(events, 3)
    assert len(drawn) == len(events)
    assert np.isin(events, drawn).mean() == pytest.approx(1 - np.exp(-1), abs=0.01)
