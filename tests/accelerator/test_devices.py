"""The runner on a stand-in accelerator, where mixing devices fails as it does on CUDA.

To cover a new setting, add a line to `FITS`. To cover a new command, add one to `COMMANDS`.
"""

from unittest.mock import patch

import h5py
import numpy as np
import pytest
import torch
from lightning import Callback

from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import fit, load_config, predict
from lightning_uq.strategies import STRATEGIES, Deterministic
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class
from tests.accelerator import stand_in
from tests.lightning_tools import stock_trainer

pytestmark = pytest.mark.slow

# A task, then its overrides.
FITS = [
    *(f"mpv method={method}" for method in STRATEGIES),
    "mpv model.architecture=paper model.rounds=1 method=naive_ensemble aggregate=vote",
    "single method=laplace",
    "single method=edl_br model.pooling=every_level trainer.gradient_clip_val=1",
    "single method=variational model.pooling=last_mean",
    "segmentation method=mc_dropout data.batch_size=2",
    "segmentation method=swag data.batch_size=2",
]
# Each runs on an MC dropout run of mpv.
COMMANDS = [
    "evaluate {run} shift.energy_scale=0.9",
    "calibrate {run}",
    "ood {run} {events}",
    "duq {run} duq.passes=50 report.enabled=false",
]
SHORT = [
    *("trainer.accelerator=auto", "trainer.max_epochs=1", "trainer.limit_train_batches=2"),
    *("ensemble.size=2", "mc_dropout.passes=3", "variational.passes=2", "laplace.passes=3"),
]


@pytest.fixture
def config_of(quick, quick_cnn):
    def settings(case):
        task, *own = case.split()
        return task, [*(quick if task == "mpv" else quick_cnn), *SHORT, *own]

    return settings


@pytest.fixture
def two_events(multi_events, made_once):
    return made_once("two.h5", lambda path: write_events(path, multi_events[100:102]))


def operations_of(function, *arguments):
    with stand_in.recording() as record:
        result = function(*arguments)
    return result, record.operations


def fit_and_predict(task, overrides, events, folder):
    """Return the probabilities that a run trained on the stand-in gives there and on the CPU."""
    config, probs, novelty = load_config(task, overrides), [], []
    run, operations = operations_of(fit, config)
    assert operations["native_batch_norm_backward"]
    for accelerator in ("auto", "cpu"):
        path, where = folder / f"{accelerator}.h5", [f"trainer.accelerator={accelerator}"]
        _, operations = operations_of(predict, run.path, events, path, where)
        assert bool(operations) == (accelerator == "auto")
        with h5py.File(path) as file:
            probs.append(file["probs"][:])
            novelty.append(file["novelty_p"][:])
    # Rounding may move an item past one of the held-out ones.
    assert np.abs(novelty[0] - novelty[1]).mean() < 0.01
    return probs


@pytest.mark.parametrize("case", FITS)
def test_a_fit_its_test_and_its_predictions(on_stand_in, config_of, two_events, tmp_path, case):
    there, on_cpu = on_stand_in(fit_and_predict, *config_of(case), two_events, tmp_path)
    # The CPU draws dropout's masks in its own way.
    if "mc_dropout" in case:
        assert np.abs(there - on_cpu).mean() < 0.1
    else:
        np.testing.assert_allclose(there, on_cpu, atol=1e-4)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_on_a_finished_run(on_stand_in, trained, two_events, command):
    run = trained("method=mc_dropout").path
    words = [word.format(run=run, events=two_events) for word in command.split()]
    words.insert(2, "trainer.accelerator=auto")
    status, operations = on_stand_in(operations_of, main, words)
    assert status == 0
    assert operations["addmm"]


def fit_with_a_mistake(task, overrides, name):
    usual = Deterministic.item_losses
    mistakes = {
        "constant": lambda self, logits, *rest: usual(self, logits * torch.ones(5), *rest),
        "index": lambda self, logits, labels, at: usual(self, logits, labels.cpu(), at),
        "numpy": lambda self, logits, labels, at: labels.numpy(),
    }
    with patch.object(Deterministic, "item_losses", mistakes[name]):
        fit(load_config(task, overrides))


@pytest.mark.parametrize("mistake", ["constant", "index", "numpy"])
def test_a_planted_mistake_is_caught(on_stand_in, config_of, mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"on the same device|tensor to numpy"):
        on_stand_in(fit_with_a_mistake, *config_of("mpv"), mistake)


class StepRecorder(Callback):
    """Keeps the record of the last training step, from its forward pass to the optimiser."""

    def on_train_batch_start(self, *_):
        self._recording = stand_in.recording()
        self.record = self._recording.__enter__()

    def on_train_batch_end(self, *_):
        self._recording.__exit__(None, None, None)


def record_of_a_step(task, overrides):
    config, recorder = load_config(task, overrides), StepRecorder()
    model = module_class(TASKS[task], STRATEGIES[config.method])(config)
    trainer = stock_trainer(
        accelerator=stand_in.NAME, callbacks=[recorder], max_steps=2, limit_val_batches=0
    )
    trainer.fit(model, EventDataModule(config))
    return recorder.record


@pytest.mark.parametrize(
    ("case", "by_engine"),
    [("mpv method=edl_mll", 0), ("single", 1), ("segmentation model.depth=5", 1)],
)
def test_the_waits_of_a_training_step(on_stand_in, config_of, case, by_engine):
    waits = on_stand_in(record_of_a_step, *config_of(case)).waits
    assert waits["find_levels"] == by_engine
    # The task finds the labelled items, and reads the loss.
    assert waits.total() == by_engine + 2, waits
