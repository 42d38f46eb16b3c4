import itertools
import os
import shutil

import h5py
import numpy as np
import pytest
import torch

from lightning_uq import InputError
from lightning_uq.calibration import fitted
from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.experiment import calibrate, predict
from lightning_uq.experiment.predicting.output_folder import parse_shard
from lightning_uq.results.prediction_formats import FORMATS, read_attributes
from tests import commands
from tests.data.readers.larcv_files import particles, write_larcv2
from tests.factories import read_predictions, write_pilarnet_m


@pytest.fixture
def inputs(multi_events, tmp_path):
    """`inputs(*names)` writes a file of one event for each name, and returns their folder."""

    def write(*names):
        for name in names:
            write_events(tmp_path / "in" / name, [multi_events[next(numbers)]])
        return tmp_path / "in"

    numbers = iter(range(100, 200))
    return write


def stamps(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize(
    "format", ["h5", *(pytest.param(f, marks=pytest.mark.slow) for f in FORMATS[1:])]
)
def test_bad_inputs_spare_the_rest_and_a_rerun_does_only_them(
    trained, inputs, tmp_path, capsys, format
):
    run, folder, out = trained(), inputs("a.h5", "b.h5", "d.h5"), tmp_path / "answers"
    whole = (folder / "b.h5").read_bytes()
    (folder / "b.h5").write_bytes(whole[:2000])
    np.savez(folder / "c.npz", coords=[[1, 2, 3]], energy=[np.nan])
    command = ["predict", str(run.path), str(folder), "--output", f"{out}/", "--format", format]
    assert main([*command, "missing.h5"]) == 2
    error = capsys.readouterr().err.split("error: ")[1]
    for words in ("3 of the 5 inputs", "b.h5 cannot be read", "c.npz, entry 0", "missing.h5"):
        assert words in error
    before = stamps(out)
    assert [name for name in before if not name.endswith(".json")] == [f"a.{format}", f"d.{format}"]
    (folder / "b.h5").write_bytes(whole)
    (folder / "c.npz").unlink()
    assert main(command) == 0
    assert "1 written, and 2 finished already" in capsys.readouterr().err
    assert before.items() < stamps(out).items()


@pytest.mark.slow
def test_an_output_is_stale_if_anything_that_decides_it_has_changed(trained, inputs, tmp_path):
    run, folder, out = trained(), inputs("a.h5"), f"{tmp_path}/answers/"
    assert predict(run, folder, out)
    os.utime(folder / "a.h5", (0, 0))
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert not predict(run, folder, out, ["launch.threads=1", "calibration.name=first"])
    assert not predict(shutil.copytree(run.path, tmp_path / "copy"), moved, out)
    inputs("a.h5")
    assert predict(run, folder, out)
    for words in (
        ["prior.shares=[.2,.2,.2,.2,.2]"],
        ["prior.shares=[.2,.2,.2,.1,.3]"],
        ["conformal.score=aps"],
        [],
    ):
        assert predict(run, folder, out, words)
    calibrate(run, overrides=["conformal.level=0.5"])
    assert predict(run, folder, out)
    weights = torch.load(run.path / "members/0/weights.pt")
    torch.save(
        {name: 0 * each for name, each in weights.items()}, run.path / "members/0/weights.pt"
    )
    assert predict(run, folder, out)


@pytest.mark.slow
def test_shares_are_estimated_once_over_all_the_good_inputs(trained, inputs, tmp_path):
    run, folder, out = trained(), inputs("a.h5", "b.h5"), tmp_path / "answers"
    words = ["prior.shares=estimate"]
    predict(run, folder, tmp_path / "all.h5", words)
    np.savez(folder / "c.npz", coords=np.eye(3), energy=[1, np.nan, 1], event=[0, 1, 2], particle=0)
    with pytest.raises(InputError, match="1 of the 3 inputs"):
        predict(run, folder, f"{out}/", words)
    whole, before = read_attributes(tmp_path / "all.h5"), stamps(out)
    for name, key in itertools.product(before, ("prior_shares", "prior_errors")):
        assert read_attributes(out / name)[key] == pytest.approx(whole[key], abs=1e-4)
    (folder / "c.npz").unlink()
    predict(run, folder, out, words)
    assert not predict(run, folder, out, words)
    # A new input moves the estimate, and with it the answers for the others.
    predict(run, inputs("d.h5"), out, words)
    first, *others = (read_attributes(out / name)["prior_shares"] for name in stamps(out))
    assert others == [first, first]
    assert first != pytest.approx(whole["prior_shares"], abs=1e-4)
    with pytest.raises(InputError, match="once without --shard"):
        predict(run, folder, out, words, shard="0/2")


def test_a_prior_that_cannot_be_applied_is_blamed_on_no_input(trained, inputs, tmp_path):
    run, words = trained("data.leave_out=[proton]"), ["prior.shares=[.2,.2,.2,.2,.2]"]
    with pytest.raises(InputError, match=r"^prior\.shares gives proton a share"):
        predict(run, inputs("a.h5", "b.h5"), f"{tmp_path}/answers/", words)


def test_a_shard_says_what_the_others_have_left(trained, inputs, tmp_path, capsys):
    run, folder = trained(), inputs("a.h5", "c.h5")
    command = ["predict", str(run.path), str(folder), "--output", f"{tmp_path}/answers/"]
    assert main([*command, "--shard", "0/2"]) == 0
    capsys.readouterr()
    # The new file shifts the list, so that c.h5 is now the first shard's, which has ended.
    inputs("b.h5")
    assert main([*command, "--shard", "1/2"]) == 0
    assert f"1 have no output yet, such as {folder / 'c.h5'}" in capsys.readouterr().err


def test_an_output_that_the_user_has_open_counts_as_finished(trained, inputs, tmp_path):
    run, folder, out = trained(), inputs("a.h5"), f"{tmp_path}/answers/"
    assert predict(run, folder, out)
    with h5py.File(f"{out}a.h5"):
        assert not predict(run, folder, out)


@pytest.mark.slow
def test_shards_share_the_inputs_and_change_no_answer(trained, inputs, tmp_path):
    run, folder = trained("method=mc_dropout"), inputs("a.h5", "b.h5", "c.h5")
    predict(run, folder / "c.h5", tmp_path / "c.h5")
    predict(run, folder, f"{folder}/answers/", shard="1/2")
    assert list(stamps(folder / "answers")) == ["b.h5"]
    predict(run, folder, folder / "answers", shard="2/2")
    assert list(stamps(folder / "answers")) == ["a.h5", "b.h5", "c.h5"]
    np.testing.assert_equal(*(read_predictions(f / "c.h5") for f in (tmp_path, folder / "answers")))
    with pytest.raises(InputError, match="shards need a folder"):
        predict(run, folder, tmp_path / "p.h5", shard="1/2")


@pytest.mark.parametrize("shard", ["3/2", "0/0", "-1/2", "1", "a/b", "1/2/3", ""])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(InputError, match="must be I/N"):
        parse_shard(shard)


def test_inputs_of_one_name_get_an_output_each(trained, inputs, tmp_path):
    run, out = trained(), tmp_path / "answers"
    names = ["job1/reco.h5", "job2/reco.h5", "job3/reco.h5", "job3/reco.hdf5"]
    paths = [inputs(name) / name for name in names]
    predict(run, paths[0], f"{out}/")
    with pytest.raises(InputError, match=r"is that of .*job1"):
        predict(run, paths[1], out)
    predict(run, paths, out)
    assert {name: read_attributes(out / name)["files"] for name in stamps(out)} == {
        "reco.h5": [str(paths[0])],
        "job2/reco.h5": [str(paths[1])],
        "job3/reco_h5.h5": [str(paths[2])],
        "job3/reco_hdf5.h5": [str(paths[3])],
    }
    assert not predict(run, tmp_path / "in", out)
    assert not predict(run, paths[1], out)


def test_data_in_the_output_folder_is_never_written_over(trained, inputs):
    folder = inputs("a.h5")
    before = stamps(folder)
    with pytest.raises(InputError, match="holds no predictions"):
        predict(trained(), folder, folder)
    assert stamps(folder) == before


@pytest.mark.slow
def test_larcv_files_of_the_same_events_share_an_output(trained, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number in range(2):
        write_larcv2(folder / f"data_{number}.root", number, cluster3d_a=[[(1, 1, 1, 2.0)]])
        write_larcv2(folder / f"truth_{number}.root", number, particle_a=particles([13]))
    run, out = trained(), tmp_path / "answers"
    assert predict(run, folder, f"{out}/") == 2
    assert list(stamps(out)) == ["data_0.h5", "data_1.h5"]
    write_larcv2(folder / "truth_1.root", 1, particle_a=particles([2212]))
    assert predict(run, folder, out) == 1
    assert read_predictions(out / "data_1.h5")["label"].tolist() == [4]


def test_files_of_one_event_do_not_repeat_the_draws_of_aps(trained, inputs, tmp_path, monkeypatch):
    run, seeds, event_noise = trained(), set(), fitted.event_noise
    monkeypatch.setattr(fitted, "event_noise", lambda e: seeds.update(e) or event_noise(e))
    predict(run, inputs("a.h5", "b.h5"), f"{tmp_path}/answers/", ["conformal.score=aps"])
    assert len(seeds) == 2


@pytest.mark.slow
def test_two_ranks_get_past_a_bad_event(trained, multi_events, inputs, tmp_path):
    run, folder = trained(), inputs("b.h5")
    # Only the second rank reads the bad event.
    np.savez(folder / "a.npz", coords=np.eye(3), energy=[1, np.nan, 1], event=[0, 1, 2], particle=0)
    write_pilarnet_m(folder / "c.h5", multi_events[:3])
    words = ["predict", run.path, folder, "--output", f"{tmp_path}/answers/", "data.batch_size=1"]
    output = commands.run(*words, "trainer.devices=2", "trainer.accelerator=cpu", status=2)
    assert "a.npz, entry 1" in output
    assert list(stamps(tmp_path / "answers")) == ["b.h5", "c.h5"]
    assert set(read_predictions(tmp_path / "answers/c.h5")["event"]) == {0, 1, 2}
