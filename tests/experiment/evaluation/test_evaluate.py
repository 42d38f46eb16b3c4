import shutil

import pytest
import torch

from lightning_uq import InputError
from lightning_uq.data import write_events
from lightning_uq.experiment import evaluate, fit, load_config
from tests.factories import write_pilarnet_m


@pytest.fixture
def run(trained):
    return trained("method=mc_dropout", "seed=3")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_moved_run_gives_its_own_metrics_and_is_left_as_it_was(trained, tmp_path):
    run = trained("method=mc_dropout", "seed=3", "data.cache=null")
    moved = run.path.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "out")
    before = contents(tmp_path)
    assert evaluate(moved) == run.metrics | {"seen_events": 0}
    assert contents(tmp_path) == before


def test_its_own_data_elsewhere_keeps_the_test_split(run, small_store, tmp_path):
    copy = shutil.copy(small_store, tmp_path / "copy.h5")
    assert evaluate(run, [f"data.path={copy}"]) == run.metrics | {"seen_events": 0}


@pytest.mark.parametrize("revision", [2, 3])
def test_real_events_are_tested_whole(run, real_samples, caplog, revision):
    metrics = evaluate(run, [f"data.path={real_samples}/pilarnet_m_v{revision}_written.h5"])
    assert (metrics["items"], metrics["seen_events"]) == (16, 0)
    assert "training has true end points, but these events have geometric" in caplog.text


def test_events_that_trained_the_run_are_counted_in_any_format(run, multi_events, tmp_path, caplog):
    path = write_pilarnet_m(tmp_path / "overlap.h5", multi_events[:80])
    assert evaluate(run, [f"data.path={path}"])["seen_events"] == 43
    assert "43 of these events trained the run" in caplog.text


def test_other_data_with_split_folders_is_tested_on_its_test_folder(run, multi_events, tmp_path):
    write_pilarnet_m(tmp_path / "d/train/unusable.h5", multi_events[:20], revision=1)
    write_events(tmp_path / "d/test/b.h5", multi_events[100:110])
    whole, part = (evaluate(run, [f"data.path={tmp_path / name}"]) for name in ("d", "d/test"))
    assert whole == part


def test_data_that_changed_in_place_is_refused(quick, multi_events, tmp_path):
    write_events(tmp_path / "mine.h5", multi_events[:30])
    finished = fit(load_config("mpv", [*quick, f"data.path={tmp_path / 'mine.h5'}"]))
    write_events(tmp_path / "mine.h5", multi_events[:31])
    with pytest.raises(InputError, match="has changed since"):
        evaluate(finished)
    (tmp_path / "mine.h5").unlink()
    with pytest.raises(InputError, match=r"no longer at.*Give data\.path"):
        evaluate(finished)


def test_a_run_on_split_folders_gives_its_own_metrics(quick, multi_events, tmp_path):
    write_events(tmp_path / "d/train/a.h5", multi_events[:20])
    write_events(tmp_path / "d/test/b.h5", multi_events[20:30])
    finished = fit(load_config("mpv", [*quick, f"data.path={tmp_path / 'd'}"]))
    assert evaluate(finished) == finished.metrics | {"seen_events": 0}
    with pytest.raises(InputError, match="aggregate is not a test-time setting"):
        evaluate(finished, ["aggregate=vote"])
    with pytest.raises(InputError, match="one run at a time"):
        evaluate(finished, [str(finished.path)])


def test_only_test_time_settings_can_change(run):
    assert 0 < evaluate(run, ["graph.scored=vertex_primaries"])["items"] < run.metrics["items"]
    with pytest.raises(InputError, match=r"model\.rounds is not a test-time setting"):
        evaluate(run, ["model.rounds=2"])


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_weights_cannot_run_code(run, tmp_path):
    torch.save({"weight": Payload(tmp_path / "ran")}, run.path / "members/0/weights.pt")
    with pytest.raises(InputError, match="more than tensors"):
        evaluate(run)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.json", "config.yaml", "seen_images.npy", "members/0/weights.pt"]
)
def test_a_damaged_run_names_the_file(run, name):
    (run.path / name).write_bytes(b"")
    with pytest.raises(InputError, match=name):
        evaluate(run.path)


def test_the_output_folder_is_not_taken_for_a_run(run):
    with pytest.raises(InputError, match=f"is not a run.*such as {run.path}"):
        evaluate(run.path.parent)
