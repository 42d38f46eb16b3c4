"""The `trainer` section: Lightning's arguments, callbacks and loggers from a config."""

import csv
import json
import sys
from pathlib import Path

import pytest
import torch
import yaml

from lightning_uq import InputError
from lightning_uq.experiment import evaluate, fit, load_config
from lightning_uq.experiment.runs import load_members
from lightning_uq.runtime.files import read_json

USER_FILE = """
import json
from pathlib import Path

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger


class Note(Callback):
    def __init__(self, file: str, factor=1):
        self.file, self.factor = file, factor

    def on_train_end(self, trainer, pl_module):
        found = [type(trainer.strategy).__name__, trainer.global_step * self.factor]
        Path(self.file).write_text(json.dumps(found))


class ZeroBias(Callback):
    def on_train_end(self, trainer, pl_module):
        torch.nn.init.zeros_(pl_module.networks[0].head[-1].bias)


class Lines(Logger):
    name, version = "lines", 0

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        with open("lines.txt", "a") as file:
            print(*metrics, file=file)
"""
NOTE = "trainer.callbacks=[{class_path: mine.Note, init_args: {file: note.json, factor: 10}}]"


@pytest.fixture
def mine(own_tasks):
    Path("mine.py").write_text(USER_FILE)
    yield
    sys.modules.pop("mine", None)


def record_of(run):
    return read_json(run.path / "members/0/network.json")


def test_callbacks_and_loggers_run_and_the_run_folder_names_none_of_them(quick, mine):
    config = {
        "trainer": {
            "callbacks": [
                {"class_path": "mine.Note", "init_args": {"file": "note.json", "factor": 10}},
                "LearningRateMonitor",
            ],
            "logger": ["CSV", "tensorboard", {"class_path": "mine.Lines"}],
            "log_every_n_steps": 1,
        }
    }
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    run = fit(load_config("mine.yaml", quick))
    assert json.loads(Path("note.json").read_text()) == ["SingleDeviceStrategy", 40]
    (table,) = Path("out/logs", run.path.name).glob("*/metrics.csv")
    rows = list(csv.DictReader(table.read_text().splitlines()))
    for name, expected in [
        ("val/nll", [epoch["val/nll"] for epoch in record_of(run)["history"]]),
        ("test/nll", [run.metrics["nll"]]),
    ]:
        assert [float(row[name]) for row in rows if row[name]] == pytest.approx(expected)
    events = b"".join(path.read_bytes() for path in Path("out/logs").rglob("events.out.*"))
    for name in ("train/loss", "val/nll", "test/nll", "lr-AdamW"):
        assert name in Path("lines.txt").read_text()
        assert name.encode() in events
    stored = [path for path in run.path.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"mine." in path.read_bytes()]


@pytest.mark.slow
def test_a_logger_changes_no_network_and_gets_the_history_of_a_reused_one(quick, trainings, mine):
    fit(load_config("mpv", quick))
    logger = ["trainer.logger.class_path=CSVLogger", "trainer.logger.init_args.save_dir=here"]
    fit(load_config("mpv", [*quick, "method=mc_dropout", *logger]))
    assert len(trainings) == 1
    (table,) = Path("here").rglob("metrics.csv")
    assert [row["epoch"] for row in csv.DictReader(table.open())] == ["0.0", "1.0", ""]


def test_weights_that_a_callback_puts_in_place_are_the_ones_kept(quick, mine):
    run = fit(load_config("mpv", [*quick, "trainer.callbacks=mine.ZeroBias"]))
    assert not load_members(run)[0]["head.3.bias"].any()
    assert load_members(fit(load_config("mpv", quick)))[0]["head.3.bias"].all()


@pytest.mark.parametrize(
    "callback",
    [
        "StochasticWeightAveraging, init_args: {swa_lrs: 0.01, swa_epoch_start: 3, device: cpu}",
        "ModelPruning, init_args: {pruning_fn: l1_unstructured, amount: 0.1}",
    ],
)
def test_lightnings_callbacks_that_change_the_weights_have_the_last_word(quick, callback):
    words = ["trainer.max_epochs=4", "optim.patience=1", "optim.lr=1e-9", "model.rounds=0"]
    words += ["model.architecture=paper", f"trainer.callbacks=[{{class_path: {callback}}}]"]
    record = record_of(fit(load_config("mpv", [*quick, *words])))
    assert record["best_epoch"] == len(record["history"]) - 1 > 1


def test_a_run_folder_that_names_code_is_refused(trained, mine):
    run = trained()
    saved = yaml.safe_load((run.path / "config.yaml").read_text())
    saved["trainer"]["callbacks"] = ["mine.ZeroBias"]
    (run.path / "config.yaml").write_text(yaml.safe_dump(saved))
    for use in (evaluate, lambda run: load_config(run.path / "config.yaml")):
        with pytest.raises(InputError, match="would load code"):
            use(run)
    assert "mine" not in sys.modules


def test_the_strategy_of_a_config_is_used(quick, trained, mine, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    plain = trained().metrics
    run = fit(load_config("mpv", [*quick, "trainer.strategy=ddp", NOTE]))
    assert json.loads(Path("note.json").read_text())[0] == "DDPStrategy"
    assert run.metrics == plain
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize(("value", "batches"), [("true", 1), ("2", 2)])
def test_fast_dev_run_trains_and_tests_on_so_many_batches(quick, mine, caplog, value, batches):
    run = fit(
        load_config("mpv", [*quick, f"trainer.fast_dev_run={value}", "data.batch_size=2", NOTE])
    )
    assert json.loads(Path("note.json").read_text())[1] == 10 * batches
    assert read_json(run.path / "run.json")["data"]["events"]["test"] == 2 * batches
    assert "only that the code runs" in caplog.text


@pytest.mark.parametrize(
    ("setting", "steps"),
    [
        ("trainer.val_check_interval=4", [4, 8, 9]),
        ("trainer.val_check_interval=0.67", [2, 5, 8, 9]),
        ("trainer.check_val_every_n_epoch=2", [6, 9]),
    ],
)
def test_validation_by_steps_ends_with_the_final_weights(quick, setting, steps):
    words = ["trainer.max_epochs=3", "data.batch_size=12", "trainer.num_sanity_val_steps=1"]
    record = record_of(fit(load_config("mpv", [*quick, *words, setting])))
    history = record["history"]
    assert [entry["step"] for entry in history] == steps
    assert all(entry["train/loss"] > 0 for entry in history)
    assert history[record["best_epoch"]]["val/accuracy"] == max(e["val/accuracy"] for e in history)


@pytest.mark.parametrize(
    ("setting", "last_step"),
    [
        ("optim.patience=2", 3),
        ("trainer.callbacks=[{class_path: EarlyStopping, init_args: {monitor: val/nll, "
         "min_delta: 9, patience: 4}}]", 5),
        ("trainer.min_steps=20", 20),
    ],
)  # fmt: skip
def test_early_stopping_counts_validations_inside_an_epoch(quick, setting, last_step):
    """The network is too small and too slow to improve, as batch norm alone might make it."""
    words = ["optim.lr=1e-12", "optim.patience=2", "model.rounds=0", "model.architecture=paper"]
    words += ["trainer.val_check_interval=1", "data.batch_size=2", setting]
    assert record_of(fit(load_config("mpv", [*quick, *words])))["history"][-1]["step"] == last_step


@pytest.mark.slow
def test_a_time_limit_and_a_profiler(quick, tmp_path):
    words = ["trainer.max_time=00:00:00:00", "trainer.max_epochs=1000"]
    assert len(record_of(fit(load_config("mpv", [*quick, *words])))["history"]) == 1
    fit(load_config("mpv", [*quick, "trainer.profiler=simple"]))
    assert "training_step" in next(tmp_path.glob("out/logs/*/fit-profile.txt")).read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.limit_test_batches=2", "whole test split"),
        ("trainer.barebones=true", "Trainer of your own"),
        ("trainer.val_check_interval=1.5", "a count of batches"),
        ("trainer.val_check_interval=often", "must be a whole number"),
        ("trainer.max_time=2h", "00:12:00:00"),
        ("trainer.callbacks=[{name: x}]", "class_path"),
        ("trainer.callbacks=nowhere.Thing", "cannot use nowhere.Thing"),
        ("trainer.callbacks=mine.Lines", "cannot use mine.Lines"),
        ("trainer.callbacks=mine.Note", "file"),
        ("trainer.logger=subprocess.Popen", "cannot use subprocess.Popen"),
        ("trainer.callbacks=LearningRateMonitor", "no logger"),
        ("trainer.callbacks=[{class_path: EarlyStopping, init_args: {monitor: loss}}]", "val/nll"),
    ],
)
def test_a_wrong_trainer_setting_is_named(quick, mine, setting, message):
    with pytest.raises(InputError, match=message):
        fit(load_config("mpv", [*quick, setting]))
