"""Work that is killed inside an epoch or a test ends as unbroken work does, bit for bit."""

import itertools
import multiprocessing
from dataclasses import replace
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import torch

from lightning_uq import datamodule
from lightning_uq.data import write_events
from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.training.recorder import Recorder
from lightning_uq.experiment.trial import Trial
from lightning_uq.results.summary import Summariser
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json
from lightning_uq.runtime.files.tensors import load_tensors
from lightning_uq.runtime.processes.provenance import provenance

ALWAYS = "checkpoint.every_seconds=0"
AVERAGING = (
    "trainer.callbacks=[{class_path: StochasticWeightAveraging, init_args: {swa_lrs: 0.01, "
    "swa_epoch_start: 1, device: cpu}}]"
)


class KilledError(Exception):
    pass


@pytest.fixture
def partly_weighted(multi_events, tmp_path):
    """A setting for two files, of which only the second has weights, ids and a variable."""
    own = [
        replace(event, run=9000, event_id=2**60 + n, weight=n % 4 / 3, variables={"nu_e": n / 2})
        for n, event in enumerate(multi_events[25:60])
    ]
    write_events(tmp_path / "events" / "a.h5", multi_events[:25])
    write_events(tmp_path / "events" / "b.h5", own)
    return f"data.path={tmp_path / 'events'}"


def fit_in_short_jobs(config, monkeypatch, owner, name, calls, fit=fit):
    """Fit again and again, killing each attempt at call number `calls` of a function."""
    function, world_size = getattr(owner, name), ranks.current().world_size
    for attempt in range(1, 30):
        count = itertools.count(1)

        def mortal(*arguments, count=count, **options):
            # An exception while one rank works alone would leave the others waiting.
            if ranks.current().world_size == world_size and next(count) == calls:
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
    unknown = dict.fromkeys(provenance())
    for file in [*first.glob("members/*/*.pt"), first / "novelty.pt"]:
        other = second / file.relative_to(first)
        torch.testing.assert_close(load_tensors(file), load_tensors(other), rtol=0, atol=0)
    one, other = (read_json(each / "members/0/network.json") for each in (first, second))
    assert (one["history"], one["best_epoch"]) == (other["history"], other["best_epoch"])
    for name in ("metrics.json", "summary.json", "displays.json", "novel_events.json"):
        assert (first / name).read_text() == (second / name).read_text()
    # Apart from when and where it was made.
    assert read_json(first / "calibration.json") | unknown == (
        read_json(second / "calibration.json") | unknown
    )
    with h5py.File(first / "predictions.h5") as one, h5py.File(second / "predictions.h5") as other:
        assert list(one) == list(other)
        for name in one:
            np.testing.assert_array_equal(one[name], other[name])


def slow(*settings):
    return pytest.param(list(settings), marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["method=mc_dropout", "mc_dropout.passes=2", "trainer.accumulate_grad_batches=2"],
        ["trainer.val_check_interval=3", "trainer.max_steps=9"],
        slow("method=variational", "variational.passes=2", "trainer.limit_train_batches=4"),
        slow("method=bootstrap_ensemble", "ensemble.size=2", "data.num_workers=1"),
        slow("method=edl_mll", "trainer.check_val_every_n_epoch=2", "trainer.max_epochs=3"),
        slow("optim.lr=1e-12", "optim.patience=1", "trainer.max_epochs=9", "trainer.min_steps=18"),
        slow("detector.preset=icarus", "detector.vary=2", "detector.copies=2"),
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
    assert resumed.path.name == whole.path.name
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
@pytest.mark.parametrize(
    "settings",
    [["method=laplace"], slow("method=swag", "swag.epochs=2", "trainer.limit_train_batches=4")],
    ids=["laplace", "swag"],
)
def test_jobs_shorter_than_any_phase_write_the_same_run(
    quick, partly_weighted, tmp_path, monkeypatch, settings
):
    """Each job reads 6 batches, of those for the fit after training, and each later phase."""
    settings = [*quick, "trainer.max_epochs=1", "data.batch_size=6", *settings]
    settings += ["data.test_batch_size=2", partly_weighted]
    whole = fit(load_config("mpv", settings)).path.rename(tmp_path / "whole")
    config = load_config("mpv", [*settings, ALWAYS])
    resumed, jobs = fit_in_short_jobs(config, monkeypatch, datamodule, "_batch", calls=6)
    assert jobs >= 4
    assert_same_run(resumed.path, whole)
    assert "effective_events" in resumed.metrics
    assert not list(tmp_path.glob("out/**/.partial-*"))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut short", "another batch size"])
def test_a_test_starts_again_if_its_checkpoint_will_not_do(quick, tmp_path, monkeypatch, fault):
    settings = [*quick, "trainer.max_epochs=1", "data.test_batch_size=4"]
    whole = fit(load_config("mpv", settings)).path.rename(tmp_path / "whole")
    size = 4 if fault == "cut short" else 5
    with monkeypatch.context() as patch:
        patch.setattr(Summariser, "result", Mock(side_effect=KilledError))
        with pytest.raises(KilledError):
            fit(load_config("mpv", [*settings, ALWAYS, f"data.test_batch_size={size}"]))
    if fault == "cut short":
        part = min(tmp_path.glob("out/.partial-*/resume/predictions-*.pt"))
        part.write_bytes(part.read_bytes()[:500])
    assert_same_run(fit(load_config("mpv", settings)).path, whole)


def whole_and_in_short_jobs(config, other_output):
    def fit_here(config):
        return Trial(config, build_data(config)).run()

    whole = fit_here(config)
    config.output, config.checkpoint.every_seconds = other_output, 0
    if ranks.is_global_zero():
        # The other rank must save when this one does, whatever its own clock says.
        config.checkpoint.every_seconds = 1000
    # An exception on both ranks at once leaves them in step for the next attempt.
    patch = pytest.MonkeyPatch()
    return whole, *fit_in_short_jobs(config, patch, datamodule, "_batch", 6, fit_here)


@pytest.mark.slow
def test_two_ranks_in_jobs_shorter_than_an_epoch(quick, partly_weighted, tmp_path):
    settings = [*quick, "trainer.devices=2", "trainer.max_epochs=1", "method=mc_dropout"]
    settings += ["data.batch_size=6", "trainer.accumulate_grad_batches=2", "mc_dropout.passes=2"]
    settings += ["data.test_batch_size=2", "trainer.limit_val_batches=1", partly_weighted]
    config, other = load_config("mpv", settings), str(tmp_path / "other")
    whole, resumed, jobs = on_devices(config, whole_and_in_short_jobs, other)
    assert jobs >= 3
    assert_same_run(resumed.path, whole.path)


@pytest.mark.slow
def test_spawned_workers_last_through_the_epochs(quick, tmp_path, monkeypatch):
    """As on macOS, and with Python 3.14's fork server."""
    settings = [*quick, "trainer.max_epochs=3"]
    whole = fit(load_config("mpv", [*settings, f"output={tmp_path / 'whole'}"]))
    started, start = [], multiprocessing.Process.start
    monkeypatch.setattr(multiprocessing.Process, "start", lambda p: (started.append(p), start(p)))
    # The workers are still forked, which saves the test their imports.
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    run = fit(load_config("mpv", [*settings, "data.num_workers=1"]))
    # One for each of the training, validation, scaling, calibration and test loaders, and one for
    # the novelty of each split. None is started again for an epoch.
    assert len(started) == 5 + 4
    assert not multiprocessing.active_children()
    assert_same_run(run.path, whole.path)
