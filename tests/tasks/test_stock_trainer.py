"""Tasks and strategies under `lightning.Trainer`, without the project's runner."""

import pickle
import sys
from collections import ChainMap, Counter
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from sklearn.metrics import accuracy_score, log_loss
from torch.utils.data import DataLoader

from lightning_uq import InputError
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import load_config, load_run
from lightning_uq.experiment.launch.devices import computing
from lightning_uq.experiment.runs import load_members
from lightning_uq.prediction import Prediction
from lightning_uq.strategies import (
    STRATEGIES,
    BootstrapEnsemble,
    Deterministic,
    EvidentialMLL,
    Laplace,
    MCDropout,
    NaiveEnsemble,
    Variational,
)
from lightning_uq.tasks import TASKS, MultiParticle, Segmentation
from lightning_uq.tasks.base import module_class
from lightning_uq.tasks.module.test_metrics import logged_values
from tests.commands import run
from tests.lightning_tools import model_and_data, no_advice, stock_trainer

pytestmark = no_advice
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.mark.parametrize("method", STRATEGIES)
@pytest.mark.parametrize("task", TASKS)
def test_every_task_and_strategy_fits_tests_predicts_saves_and_loads(
    quick, quick_cnn, tmp_path, task, method
):
    settings = [*(quick if task == "mpv" else quick_cnn), "ensemble.size=2", "mc_dropout.passes=2"]
    config = load_config(task, [*settings, "variational.passes=2", "data.max_train_events=4"])
    model, data = module_class(TASKS[task], STRATEGIES[method])(config), EventDataModule(config)
    first = [next(each.parameters()).clone() for each in model.networks]
    trainer = stock_trainer(num_sanity_val_steps=0)
    trainer.fit(model, data)
    assert len(first) == (2 if model.is_ensemble else 1)
    assert not any(map(torch.equal, first, (next(each.parameters()) for each in model.networks)))
    assert trainer.validate(model, data, verbose=False)[0].keys() == {"val/accuracy", "val/nll"}

    (logged,) = trainer.test(model, data, verbose=False)
    found = Prediction.concat(trainer.predict(model, data))
    label, probs = found.label[found.label >= 0], found.probs[found.label >= 0]
    assert logged["test/items"] == len(label) == data.dataset.scored[data.split.test].sum()
    assert logged["test/accuracy"] == pytest.approx(accuracy_score(label, probs.argmax(dim=1)))
    assert logged["test/nll"] == pytest.approx(log_loss(label, probs, labels=range(5)))

    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = type(model).load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    batch = next(iter(data.predict_dataloader()))
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        assert_equal(other.predict_step(batch).probs, found.probs[: len(batch.label)])


@pytest.mark.parametrize("method", ["mc_dropout", "edl_br"])
def test_test_logs_what_metrics_json_has(trained, method):
    finished = trained(f"method={method}")
    model = load_run(finished)
    (logged,) = stock_trainer().test(model, EventDataModule(model.config), verbose=False)
    expected = {k: v for k, v in logged_values(finished.metrics).items() if k != "test/seed"}
    assert {"test/temperature/nll", "test/conformal/coverage"} < logged.keys()
    assert logged == pytest.approx(
        {name: np.nan if value is None else float(value) for name, value in expected.items()},
        nan_ok=True,
    )


class Seen(L.Callback):
    def __init__(self):
        self.events = {}

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        for member, own in batch.items():
            self.events.setdefault((member, trainer.current_epoch), []).append(int(own.event[0]))


def test_each_bootstrap_member_has_its_own_fixed_resample(quick):
    settings = [*quick, "ensemble.size=2", "data.batch_size=1", "data.max_train_events=12"]
    model, data = model_and_data(BootstrapEnsemble, MultiParticle, settings)
    stock_trainer(max_epochs=2, callbacks=[seen := Seen()]).fit(model, data)
    counts = {key: Counter(events) for key, events in seen.events.items()}
    assert counts["member_0", 0] == counts["member_0", 1] != counts["member_1", 0]
    assert seen.events["member_0", 0] != seen.events["member_0", 1]
    for each in counts.values():
        assert each.total() == 12 > len(each)
        assert each.keys() < set(data.split.train)


@pytest.mark.parametrize("strategy", [NaiveEnsemble, BootstrapEnsemble])
def test_members_trained_together_are_those_that_fit_trains_one_by_one(quick, trained, strategy):
    """Without dropout, whose draws are shared between members, and with clipping, which is not."""
    settings = ["model.dropout=0", "trainer.max_epochs=1", "ensemble.size=2"]
    apart = trained(*settings, f"method={strategy.method}", "trainer.gradient_clip_val=0.1")
    model, data = model_and_data(strategy, MultiParticle, [*quick, *settings])
    # `fit` computes on one thread, and another count rounds differently.
    with computing(load_config("mpv", quick)):
        stock_trainer(gradient_clip_val=0.1).fit(model, data)
    for network, expected in zip(model.networks, load_members(apart), strict=True):
        torch.testing.assert_close(dict(network.state_dict()), expected)


def test_a_plain_loader_of_events_trains_and_tests(quick, multi_events):
    model, _ = model_and_data(Variational, MultiParticle, [*quick, "variational.passes=2"])
    events, trainer = multi_events[:8], stock_trainer()
    trainer.fit(model, DataLoader(events, 4, collate_fn=model.collate))
    (logged,) = trainer.test(model, DataLoader(events, 3, collate_fn=list), verbose=False)
    labelled = int((model(events).label >= 0).sum())
    assert (trainer.global_step, model.training_items) == (2, labelled)
    assert logged["test/items"] == labelled


def test_a_plain_loader_gives_bootstrap_members_poisson_weights(quick, multi_events):
    settings = [*quick, "ensemble.size=2", "model.dropout=0", "optim.lr=1e-12"]
    model, _ = model_and_data(BootstrapEnsemble, MultiParticle, settings)
    batch, trainer = model.collate(multi_events[:6]), stock_trainer()
    trainer.fit(model, DataLoader([batch], batch_size=None, collate_fn=lambda each: each))
    expected, scored = [], batch.label >= 0
    for seed, network in enumerate(model.networks):
        counts = [np.random.default_rng([seed, e]).poisson() for e in batch.event[scored].tolist()]
        losses = model.item_losses(model.logits(network, batch)[scored], batch.label[scored], 0)
        expected.append(np.mean(losses.detach().numpy() * counts))
    assert float(trainer.callback_metrics["train/loss"]) == pytest.approx(np.mean(expected), 1e-5)


def test_forward_is_in_evaluation_mode_and_leaves_the_mode_alone(quick):
    model, data = model_and_data(Deterministic, MultiParticle, [*quick, "model.dropout=0.5"])
    batch = next(iter(data.test_dataloader()))
    assert_equal(model(batch).probs, model(batch).probs)
    assert all(each.training for each in model.modules())


def test_the_class_decides_the_method_and_seed_everything_the_weights(quick, monkeypatch):
    def first_weights():
        model, _ = model_and_data(MCDropout, MultiParticle, [*quick, "method=edl_br"])
        assert model.config.method == model.hparams["config"]["method"] == "mc_dropout"
        return model.networks[0].head[-1].weight

    unseeded = first_weights()
    assert torch.equal(first_weights(), unseeded)
    monkeypatch.setenv("PL_GLOBAL_SEED", "1")
    assert not torch.equal(first_weights(), unseeded)


def test_a_checkpoint_from_mid_training_is_fitted_again_or_refused(quick, tmp_path):
    model, data = model_and_data(Laplace, MultiParticle, quick)
    saving = ModelCheckpoint(tmp_path)
    trainer = stock_trainer(callbacks=[saving], enable_checkpointing=True)
    trainer.fit(model, data)
    final = trainer.test(model, data, verbose=False)
    assert trainer.test(model, data, ckpt_path="best", verbose=False) == final
    loaded = type(model).load_from_checkpoint(saving.best_model_path)
    with pytest.raises(InputError, match="fit_after_training"):
        loaded(next(iter(data.test_dataloader())))


def test_a_checkpoint_says_when_it_is_read_with_another_loss_or_split(quick, tmp_path, caplog):
    model, data = model_and_data(Deterministic, MultiParticle, quick)
    (trainer := stock_trainer()).fit(model, data)
    trainer.save_checkpoint(path := tmp_path / "model.ckpt")
    loaded = module_class(MultiParticle, MCDropout).load_from_checkpoint(path)
    stock_trainer().test(loaded, data, verbose=False)
    assert not [each for each in caplog.records if each.name.startswith("lightning_uq")]
    module_class(MultiParticle, EvidentialMLL).load_from_checkpoint(path)
    assert "trained as deterministic" in caplog.text
    other = EventDataModule(load_config("mpv", [*quick, "data.split_seed=1"]))
    stock_trainer().test(loaded, other, verbose=False)
    assert "another split" in caplog.text


def test_a_subclass_that_saves_its_hyperparameters_still_loads_safely(quick, tmp_path):
    class Scaled(Deterministic, MultiParticle):
        def __init__(self, config, scale=1.0):
            super().__init__(config)
            self.save_hyperparameters()

    config, trainer = load_config("mpv", quick), stock_trainer(max_steps=1)
    trainer.fit(Scaled(config, scale=2.0), EventDataModule(config))
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = Scaled.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    assert (loaded.hparams.scale, loaded.config.model.node_width) == (2, 16)


def test_training_of_unknown_length_still_learns(quick, caplog):
    class Stop(L.Callback):
        def on_train_epoch_end(self, trainer, pl_module):
            trainer.should_stop = True

    model, data = model_and_data(Deterministic, MultiParticle, quick)
    (trainer := stock_trainer(max_epochs=-1, callbacks=[Stop()])).fit(model, data)
    assert trainer.optimizers[0].param_groups[0]["lr"] == model.config.optim.lr
    assert "steps is unknown" in caplog.text


def test_the_datamodule_tests_under_the_configs_shift(quick):
    plain, scaled = (
        next(iter(EventDataModule(load_config("mpv", [*quick, *shift])).test_dataloader()))
        for shift in ([], ["shift.energy_scale=2"])
    )
    torch.testing.assert_close(scaled.energy, 2 * plain.energy)


def test_mistakes_in_putting_a_model_together_are_named(quick):
    class Backwards(MultiParticle, Deterministic): ...

    config = load_config("mpv", quick)
    for build, message in [
        (lambda: MultiParticle(config), "needs a strategy before the task"),
        (lambda: Backwards(config), "needs a strategy before the task"),
        (lambda: module_class(Segmentation, Deterministic)(config), "the config is for mpv"),
        (lambda: module_class(MultiParticle, Deterministic)("mpv"), "what `load_config` returns"),
        (lambda: module_class(MultiParticle, Deterministic)(config)(torch.ones(3)), "collate_fn"),
    ]:
        with pytest.raises(InputError, match=message):
            build()


@pytest.mark.slow
@pytest.mark.parametrize("launch", ["ddp", "ddp_spawn"])
def test_two_processes_share_the_batches_and_agree_with_one(quick, quick_cnn, tmp_path, launch):
    script = Path(__file__).with_name("ddp_script.py")
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MPV": " ".join(quick)}
    env["CNN"] = " ".join(quick_cnn)
    output = run(script, launch, program=[sys.executable], env=env, cwd=tmp_path, seconds=600)
    assert output.count("agreed") == (len(TASKS) * len(STRATEGIES) if launch == "ddp" else 2)


def test_several_loaders_are_each_scored_alone(quick):
    model, data = model_and_data(Deterministic, MultiParticle, [*quick, "data.test_batch_size=4"])
    loaders, trainer = [data.val_dataloader(), data.test_dataloader()], stock_trainer()
    for stage, loop in (("val", trainer.validate), ("test", trainer.test)):
        together = loop(model, loaders, verbose=False)
        for number, loader in enumerate(loaders):
            (alone,) = loop(model, loader, verbose=False)
            found = ChainMap(*together)[f"{stage}/nll/dataloader_idx_{number}"]
            assert found == pytest.approx(alone[f"{stage}/nll"])


def test_the_tuner_changes_what_training_uses(quick, tmp_path):
    model, data = model_and_data(Deterministic, MultiParticle, [*quick, "data.batch_size=2"])
    trainer = stock_trainer(default_root_dir=tmp_path, limit_val_batches=0, max_epochs=3)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, steps_per_trial=1, max_trials=2)
    rate = Tuner(trainer).lr_find(model, datamodule=data, num_training=15, max_lr=0.1).suggestion()
    trainer.fit(model, data)
    assert size > 2
    assert trainer.global_step == 3 * (len(data.split.train) // size)
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == rate != 0.005


def test_progress_stays_within_one_when_the_accumulation_changes(quick):
    seen = []

    class Watching(Deterministic):
        def item_losses(self, logits, labels, progress):
            seen.append(progress)
            return super().item_losses(logits, labels, progress)

    model, data = model_and_data(Watching, MultiParticle, [*quick, "data.batch_size=8"])
    stock_trainer(max_epochs=2, callbacks=[GradientAccumulationScheduler({1: 4})]).fit(model, data)
    assert seen == sorted(seen)
    assert 0 < seen[-1] < 1


def test_a_checkpoint_keeps_its_seeds_and_notices_other_inputs(quick, tmp_path, caplog):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PL_GLOBAL_SEED", "7")
        model, data = model_and_data(BootstrapEnsemble, MultiParticle, [*quick, "ensemble.size=2"])
    (trainer := stock_trainer(max_steps=1)).fit(model, data)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = type(model).load_from_checkpoint(tmp_path / "model.ckpt")
    assert loaded.member_specs == model.member_specs != [(0, True), (1, True)]
    assert "DataModule's inputs" not in caplog.text
    other = EventDataModule(load_config("mpv", [*quick, "graph.shape=false"]))
    trainer.validate(loaded, other, verbose=False)
    assert "graph.shape=False for True" in caplog.text


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_true_precisions_work_or_are_refused(quick, quick_cnn, precision):
    model, data = model_and_data(MCDropout, MultiParticle, [*quick, "mc_dropout.passes=2"])
    (trainer := stock_trainer(precision=precision, max_steps=1)).fit(model, data)
    table = Prediction.concat(trainer.predict(model, data)).to_pandas().query("label >= 0")
    (logged,) = trainer.test(model, data, verbose=False)
    assert logged["test/accuracy"] == pytest.approx((table.label == table.predicted).mean())
    with pytest.raises(InputError, match="float32 weights"):
        stock_trainer(precision=precision).fit(*model_and_data(MCDropout, Segmentation, quick_cnn))
