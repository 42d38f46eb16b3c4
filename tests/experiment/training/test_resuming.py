"""Work that is killed inside an epoch or a test ends as unbroken work does, bit for bit."""

import itertools
import os
import signal

import h5py
import numpy as np
import pytest
import torch

from lightning_uq import datamodule
from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.training.recorder import Recorder
from lightning_uq.runtime.files import read_json
from lightning_uq.runtime.files.tensors import load_tensors
from tests.commands import output_of, run, started, wait_for

ALWAYS = "checkpoint.every_seconds=0"
AVERAGING = (
    "trainer.callbacks=[{class_path: StochasticWeightAveraging, init_args: {swa_lrs: 0.01, "
    "swa_epoch_start: 1, device: cpu}}]"
)


class KilledError(Exception):
    pass


def fit_in_short_jobs(config, monkeypatch, owner, name, calls):
    """Fit again and again, killing each attempt at call number `calls` of a function."""
    function = getattr(owner, name)
    for attempt in range(1, 30):
        count = itertools.count(1)

        def mortal(*arguments, count=count, **options):
            if next(count) == calls:
                raise KilledError
            return function(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, mortal)
            try:
                return fit(config), attempt
            except KilledError:
                pass
    pytest.fail("the attempts make no progress")


def assert_same_run(first, second):
    assert first.name == second.name
    for file in first.glob("members/*/*.pt"):
        other = second / file.relative_to(first)
        torch.testing.assert_close(load_tensors(file), load_tensors(other), rtol=0, atol=0)
    one, other = (read_json(each / "members/0/network.json") for each in (first, second))
    assert (one["history"], one["best_epoch"]) == (other["history"], other["best_epoch"])
    for name in ("metrics.json", "summary.json", "calibration.json", "displays.json"):
        assert (first / name).read_text() == (second / name).read_text()
    with h5py.File(first / "predictions.h5") as one, h5py.File(second / "predictions.h5") as other:
        assert list(one) == list(other)
        for name in one:
            np.testing.assert_array_equal(one[name], other[name])


def slow(*settings):
    return pytest.param(list(settings), marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "settings",
    [
        ["method=mc_dropout", "mc_dropout.passes=2", "trainer.accumulate_grad_batches=2"],
        ["trainer.val_check_interval=3", "trainer.max_steps=9"],
        slow("method=variational", "variational.passes=2", "trainer.limit_train_batches=4"),
        slow("method=bootstrap_ensemble", "ensemble.size=2", "data.num_workers=1"),
        slow("method=edl_mll", "trainer.check_val_every_n_epoch=2", "trainer.max_epochs=3"),
        slow("optim.lr=1e-12", "optim.patience=1", "trainer.max_epochs=9", "trainer.min_steps=18"),
        slow(AVERAGING, "trainer.max_epochs=3", "model.architecture=paper"),
    ],
    ids=lambda settings: settings[0][:30],
)
def test_jobs_shorter_than_an_epoch_train_the_same_weights(quick, tmp_path, monkeypatch, settings):
    settings = [*quick, "data.batch_size=7", *settings]
    whole = fit(load_config("mpv", [*settings, f"output={tmp_path / 'whole'}"]))
    config = load_config("mpv", [*settings, ALWAYS])
    # Weight averaging ends with an epoch that takes no step, and so cannot be cut short.
    calls = 8 if AVERAGING in settings else 4
    resumed, jobs = fit_in_short_jobs(config, monkeypatch, Recorder, "on_train_batch_end", calls)
    assert jobs >= 3
    assert_same_run(resumed.path, whole.path)


def test_resuming_reads_no_batch_that_is_done(quick, monkeypatch):
    read, batch = [], datamodule._batch

    def noting(dataset, spec):
        if spec.augment_seeds:
            read.append(tuple(spec.augment_seeds))
        return batch(dataset, spec)

    monkeypatch.setattr(datamodule, "_batch", noting)
    config = load_config("mpv", [*quick, "data.batch_size=7", "trainer.max_epochs=1", ALWAYS])
    _, jobs = fit_in_short_jobs(config, monkeypatch, Recorder, "on_train_batch_end", calls=4)
    # Only the batch that was under way is read twice.
    assert (jobs, len(read)) == (2, len(set(read)) + 1)


@pytest.mark.slow
def test_two_ranks_killed_inside_an_epoch(quick, tmp_path):
    words = [
        "fit",
        "--config=mpv",
        *quick,
        "data.batch_size=2",
        "trainer.devices=2",
        "method=mc_dropout",
    ]
    words += ["trainer.accumulate_grad_batches=2", "mc_dropout.passes=2"]
    fit(load_config("mpv", [*words[2:], f"output={tmp_path / 'whole'}"]))
    with started(*words, "checkpoint.every_seconds=0.01") as process:
        wait_for(lambda: list(tmp_path.glob("out/networks/.partial-*/resume/last.ckpt")), 120)
        os.killpg(process.pid, signal.SIGTERM)
        output_of(process, status=143)
    assert " batches" in run(*words).partition("resuming")[2].splitlines()[0]
    (resumed,), (whole,) = tmp_path.glob("out/mpv-*"), tmp_path.glob("whole/mpv-*")
    assert_same_run(resumed, whole)
