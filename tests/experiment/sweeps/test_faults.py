"""A sweep that is killed, or whose trials fail, loses nothing and hides nothing."""

import csv
import errno
import os
import shutil
import signal

import psutil
import pytest
import torch

from lightning_uq.experiment import SweepError, dry_run, evaluate, fit, load_config, sweep
from lightning_uq.experiment.tracking import tracker
from lightning_uq.experiment.training import checkpoints, networks
from lightning_uq.runtime.files import read_json
from lightning_uq.runtime.files.tensors import load_tensors
from tests.commands import is_alive, output_of, run, started, wait_for

CHECKPOINTS = "networks/.partial-*/resume/last.ckpt"
PAIR = ["method=[deterministic,naive_ensemble]", "seed=[0,1]"]


def interrupted(config, monkeypatch, after):
    def stop(self, member, epoch):
        if epoch["epoch"] == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tracker.Tracker, "log_epoch", stop)
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            fit(config)


def assert_same_training(first, second):
    members = [each.path / "members" / "0" for each in (first, second)]
    one, other = (read_json(member / "network.json")["history"] for member in members)
    assert one == other
    torch.testing.assert_close(*(load_tensors(m / "weights.pt") for m in members), rtol=0, atol=0)
    assert first.metrics == second.metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["method=edl_mll"],
        ["method=bootstrap_ensemble", "ensemble.size=1", "data.num_workers=1"],
        ["trainer.max_epochs=30", "optim.patience=3", "optim.lr=1e-7"],
    ],
    ids=["annealed", "resampled", "stopped early"],
)
def test_a_resumed_training_equals_an_unbroken_one(quick, tmp_path, monkeypatch, caplog, settings):
    caplog.set_level("INFO", "lightning_uq")
    settings = [*quick, "trainer.max_epochs=5", *settings]
    whole = fit(load_config("mpv", [*settings, f"output={tmp_path / 'whole'}"]))
    config = load_config("mpv", settings)
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS_BETWEEN_EPOCHS", 0)
    interrupted(config, monkeypatch, after=1)
    interrupted(config, monkeypatch, after=3)
    (checkpoint,) = (tmp_path / "out").glob(CHECKPOINTS)
    assert torch.load(checkpoint, weights_only=True)["epoch"] == 3
    assert_same_training(fit(config), whole)
    assert "after 3 epochs" in caplog.text
    assert not list(tmp_path.glob("out/**/.partial-*"))


@pytest.mark.slow
def test_muon_resumes_with_its_momentum(quick_cnn, tmp_path, monkeypatch):
    settings = [*quick_cnn, "trainer.max_epochs=2"]
    whole = fit(load_config("segmentation", [*settings, f"output={tmp_path / 'whole'}"]))
    config = load_config("segmentation", settings)
    interrupted(config, monkeypatch, after=1)
    assert config.optim.algorithm == "muon"
    assert_same_training(fit(config), whole)


def test_a_damaged_checkpoint_starts_the_training_again(quick, tmp_path, monkeypatch, caplog):
    whole = fit(load_config("mpv", [*quick, f"output={tmp_path / 'whole'}"]))
    interrupted(load_config("mpv", quick), monkeypatch, after=1)
    (checkpoint,) = (tmp_path / "out").glob(CHECKPOINTS)
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    assert_same_training(fit(load_config("mpv", quick)), whole)
    assert "starts again" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
        (torch.OutOfMemoryError("CUDA out of memory"), "out of memory"),
    ],
)
def test_one_failure_is_marked_and_never_shrinks_an_ensemble(quick, monkeypatch, error, reason):
    train = networks.train

    def failing(config, member, *rest):
        if member.seed == 0:
            raise error
        return train(config, member, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(networks, "train", failing)
        with pytest.raises(SweepError, match="2 runs failed") as caught:
            sweep("mpv", [*quick, *PAIR])
    table = caught.value.table
    assert "FAILED" in str(table)
    assert reason in str(table)
    with table.path.open() as file:
        single, ensemble = csv.DictReader(file)
    assert (single["runs"], single["failed"]) == ("1", "1")
    assert (ensemble["runs"], ensemble["failed"], ensemble["accuracy"]) == ("0", "1", "")
    assert "Networks to train: 1." in dry_run("mpv", [*quick, *PAIR])
    assert sweep("mpv", [*quick, *PAIR]).rows[1].runs[0]["members"] == 2


def test_a_dry_run_lists_the_work_and_does_none(quick, tmp_path, trainings):
    listing = dry_run("mpv", quick)
    assert "Runs: 27, of which 0 finished. Networks to train: 25." in listing
    assert not trainings
    assert not list(tmp_path.glob("out/mpv-*"))
    fit(load_config("mpv", quick))
    states = {line.split()[0]: line.split()[1:] for line in dry_run("mpv", quick).split("\n")[2:-2]}
    assert states["mpv-deterministic-seed0"] == ["finished"]
    assert states["mpv-mc_dropout-seed0"] == ["to", "do", "0", "1"]
    assert states["mpv-naive_ensemble"] == ["to", "do", "0", "5"]
    assert states["mpv-bootstrap_ensemble"] == ["to", "do", "5", "0"]


@pytest.mark.slow
def test_a_moved_sweep_is_still_whole(quick, tmp_path, trainings):
    quick = [*quick, "data.cache=null"]
    before = sweep("mpv", [*quick, *PAIR])
    shutil.move(tmp_path / "out", tmp_path / "moved")
    after = sweep("mpv", [*quick, *PAIR, f"output={tmp_path / 'moved'}"])
    assert after.records() == before.records()
    assert len(trainings) == 2
    alone = shutil.move(tmp_path / "moved" / after.rows[1].folders[0], tmp_path / "alone")
    shutil.rmtree(tmp_path / "moved")
    assert evaluate(alone) == after.rows[1].runs[0] | {"seen_events": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status", "devices"),
    [(signal.SIGKILL, -9, 1), (signal.SIGTERM, 143, 2), (signal.SIGINT, 130, 1)],
    ids=["SIGKILL", "SIGTERM on two ranks", "Ctrl-C"],
)
def test_a_killed_sweep_is_finished_by_the_same_command(quick, tmp_path, number, status, devices):
    settings = [*quick, *PAIR, "trainer.max_epochs=40", "optim.patience=40"]
    settings += [f"trainer.devices={devices}", f"launch.parallel={2 // devices}"]
    whole = sweep("mpv", [*settings, f"output={tmp_path / 'whole'}"])
    with started("sweep", "mpv", *settings, "checkpoint.every_seconds=0.01") as process:
        wait_for(lambda: list((tmp_path / "out").glob(CHECKPOINTS)))
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        assert "Traceback" not in output_of(process, status)
    assert len(workers) >= 2
    wait_for(lambda: not any(map(is_alive, workers)), seconds=10)
    assert "resuming" in run("sweep", "mpv", *settings)
    assert (tmp_path / "out" / "results.csv").read_text() == whole.path.read_text()
    assert not list(tmp_path.glob("out/**/.partial-*"))


@pytest.mark.slow
def test_a_killed_rank_and_a_nan_loss_fail_only_their_own_trials(quick, tmp_path):
    settings = ["method=deterministic", "seed=0", "optim.lr=[0.01,1e30,0.02]"]
    settings += ["trainer.max_epochs=40", "trainer.devices=2", "launch.parallel=1"]
    with started("sweep", "mpv", *quick, *settings) as process:
        wait_for(lambda: list((tmp_path / "out").glob(CHECKPOINTS)))
        psutil.Process(process.pid).children()[-1].kill()
        output = output_of(process, status=1)
    assert "killed" in output
    assert "finite" in output
    assert "2 runs failed" in output
    with (tmp_path / "out" / "results.csv").open() as file:
        assert [row["failed"] for row in csv.DictReader(file)] == ["1", "1", "0"]


@pytest.mark.slow
def test_two_sweeps_on_one_folder_train_each_network_once(quick):
    quick = [*quick, "data.cache=null"]
    words = ["sweep", "mpv", *quick, "method=[naive_ensemble,mc_dropout]", "trainer.max_epochs=9"]
    with started(*words) as first, started(*words) as second:
        outputs = [output_of(first), output_of(second)]
    assert "".join(outputs).count("    trained ") == 5
    assert len({output[output.index("Method") :] for output in outputs}) == 1
