import shutil
from collections import Counter

import numpy as np
import pytest
import torch

from lightning_uq import InputError
from lightning_uq.data import write_events
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data
from tests.factories import event_of, write_pilarnet_m


def _data(*overrides):
    return build_data(load_config("mpv", overrides))


def _events(loader):
    """The events served, in order and with repeats. Their items rise within each."""
    served = []
    for batch in loader:
        first = torch.cat(
            [torch.tensor([True]), (batch.item.diff() <= 0) | (batch.event.diff() != 0)]
        )
        served += batch.event[first].tolist()
    return served


def test_the_split_ignores_the_training_seed(quick):
    tested = [_events(_data(*quick, key).test_dataloader()) for key in ("seed=1", "seed=2")]
    assert tested[0] == tested[1] != _events(_data(*quick, "data.split_seed=1").test_dataloader())


def test_a_member_keeps_one_resample_for_all_epochs(quick):
    data = _data(*quick, "data.batch_size=1")
    loader = data.member_dataloader(0, resample=True)
    first, second = _events(loader), _events(loader)
    other = _events(data.member_dataloader(1, resample=True))
    assert first != second
    assert Counter(first) == Counter(second) != Counter(other)
    assert set(first) < set(data.split.train)
    assert len(first) == len(data.split.train)
    assert sorted(_events(data.train_dataloader())) == data.split.train.tolist()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_do_not_change_the_batches(quick):
    loaders = [_data(*quick, f"data.num_workers={n}").train_dataloader() for n in (0, 2)]
    for _ in range(2):
        for alone, shared in zip(*loaders, strict=True):
            assert torch.equal(alone.x, shared.x)


def test_only_training_batches_are_augmented(quick):
    on, off = _data(*quick), _data(*quick, "data.augment=false")
    for loader, same in (("train", False), ("val", True), ("test", True)):
        a, b = (next(iter(getattr(data, f"{loader}_dataloader")())) for data in (on, off))
        assert torch.equal(a.label, b.label)
        assert torch.equal(a.x, b.x) == same


def test_split_folders_are_used(quick, multi_events, tmp_path):
    for part, events in (("train", slice(0, 9)), ("val", slice(9, 11)), ("test", slice(11, 14))):
        write_pilarnet_m(tmp_path / "m" / part / "f.h5", multi_events[events])
    data = _data(*quick, f"data.path={tmp_path / 'm'}")
    parts = vars(data.split) | {"train": np.union1d(data.split.train, data.split.calibration)}
    for part, size in (("train", 9), ("val", 2), ("test", 3)):
        files, entries = data.dataset.locate(parts[part])
        assert {data.files[file].path.parent.name for file in files} == {part}
        assert entries.tolist() == list(range(size))


def test_the_fingerprint_follows_the_content(quick, small_store, multi_events, tmp_path):
    copy = shutil.copy(small_store, tmp_path / "copy.h5")
    before = _data(*quick, f"data.path={copy}")
    write_events(copy, multi_events[60:120])
    after = _data(*quick, f"data.path={copy}")
    assert _data(*quick).fingerprint == before.fingerprint != after.fingerprint
    assert not set(before.dataset.event_hashes) & set(after.dataset.event_hashes)


def test_test_events_that_repeat_training_events_are_flagged(
    quick, small_store, multi_events, tmp_path, caplog
):
    _data(*quick).check_trainable()
    assert not caplog.text
    again = write_pilarnet_m(tmp_path / "again.h5", multi_events[:60])
    _data(*quick, f"data.path=[{small_store},{again}]").check_trainable()
    assert "test events are copies of training" in caplog.text


@pytest.mark.parametrize("count", [0, 2, 10])
def test_data_with_nothing_to_score_is_refused(quick, tmp_path, count):
    write_events(tmp_path / "few.h5", [event_of()] * count)
    with pytest.raises(InputError, match="nothing to score"):
        _data(*quick, f"data.path={tmp_path / 'few.h5'}").check_trainable()


def test_a_test_split_with_other_end_points_is_flagged(quick, multi_events, tmp_path, caplog):
    write_events(tmp_path / "d/train/a.h5", multi_events[:10])
    write_pilarnet_m(tmp_path / "d/test/a.h5", multi_events[10:13])
    _data(*quick, f"data.path={tmp_path / 'd'}").check_trainable()
    assert "training has true end points, but these events have geometric" in caplog.text
