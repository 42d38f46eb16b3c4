"""The examples, as a user runs them. They are also the test of tasks of one's own."""

import ast
import gzip
import json
import struct
import sys
from importlib import import_module
from pathlib import Path

import h5py
import numpy as np
import pytest
from ftag.mock import mock_jets
from sklearn.datasets import load_digits

from lightning_uq import InputError
from lightning_uq.experiment import duq, evaluate, fit, load_config, ood, predict, scan
from lightning_uq.runtime.user_code import registry
from lightning_uq.tasks import TASKS, ArrayTask, register_task
from tests.commands import run as command
from tests.factories import read_predictions

EXAMPLES = Path(__file__).parents[1] / "examples"
QUIET = ["wandb.mode=disabled", "report.enabled=false", "trainer.accelerator=cpu"]


def write_idx(path, values):
    content = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    content += values.astype(np.uint8).tobytes()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_imports_only_public_names(path):
    imports = [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.ImportFrom)]
    ours = [
        (n.module, each.name) for n in imports for each in n.names if "lightning_uq" in n.module
    ]
    assert ours
    assert all(name in import_module(module).__all__ for module, name in ours)


@pytest.mark.slow
def test_digits_are_learnt_and_the_closure_survives_a_rotation_that_calibration_does_not(examples):
    run = fit(load_config("digits", [*QUIET, "method=mc_dropout"]))
    assert run.metrics["accuracy"] > 0.9
    few = ["duq.passes=100", "duq.angles=[0,90]", "launch.threads=1"]
    upright, turned = duq(run, few, study="rotation")["rows"]
    assert turned["observed"] < 0.3 < 0.8 < upright["observed"]
    assert turned["calculated"] == pytest.approx(turned["observed"], abs=0.02)
    assert turned["ace"] > 0.3
    assert scan(run, ["shift.rotation_deg=[90]"])[1]["coverage"] < 0.4
    with pytest.raises(InputError, match="needs LArTPC events"):
        evaluate(run, ["shift.noise_mev=1"])


@pytest.mark.slow
def test_the_weakened_network_stops_at_its_target_and_leaves_most_images_in_doubt(examples):
    run = fit(load_config("weak_digits", QUIET))
    assert 0.6 < run.metrics["accuracy"] < 0.8
    assert duq(run, ["duq.passes=30", "launch.threads=1"])["undecided"] > 0.5


@pytest.mark.slow
def test_mnists_files_keep_their_own_split_packed_or_not(examples, tmp_path):
    digits = load_digits()
    images = np.kron(digits.images * 15, np.ones((3, 3)))
    for name, rows in (("train", slice(200)), ("t10k", slice(200, 250))):
        for suffix in ("", ".gz"):
            write_idx(tmp_path / f"mnist/{name}-images-idx3-ubyte{suffix}", images[rows])
            write_idx(tmp_path / f"mnist/{name}-labels-idx1-ubyte{suffix}", digits.target[rows])
    run = fit(
        load_config(
            "digits", [*QUIET, "data.path=mnist", "trainer.max_epochs=1", "data.leave_out=7"]
        )
    )
    tested = digits.target[200:250]
    assert read_predictions(run.path / "predictions.h5")["label"].tolist() == list(
        tested[tested != 7]
    )
    assert evaluate(run).items() >= run.metrics.items()
    assert ood(run)[0]["unknown_items"] == (tested == 7).sum()

    write_idx(tmp_path / "new/my-images", images[:5])
    assert predict(run, "new", "answers.h5") == 5
    assert read_predictions("answers.h5")["label"].tolist() == [-1] * 5
    write_idx(tmp_path / "new/my-images", digits.images[:5])
    with pytest.raises(InputError, match=r"shape \[1, 8, 8\], but the run was trained on"):
        predict(run, "new", "answers.h5")
    (tmp_path / "new/my-images").write_bytes(b"text")
    with pytest.raises(InputError, match="not an IDX file"):
        predict(run, "new", "answers.h5")


@pytest.mark.slow
def test_b_tagging_gives_efficiencies_against_pt_and_says_that_its_jets_are_mock(
    examples, tmp_path
):
    run = fit(load_config("btagging", [*QUIET, "trainer.max_epochs=2"]))
    result = duq(run, ["duq.passes=50", "launch.threads=1"])
    for point, target in zip(result["working_points"], (0.85, 0.77, 0.7, 0.6), strict=True):
        assert point["efficiency"] == pytest.approx(target, abs=0.05)
        assert point["background_efficiency"] < point["efficiency"] - 0.1
    assert "not ATLAS data" in result["data"]
    bands = json.loads((run.path / "studies/duq.json").read_bytes())["bands"]["0.77"]
    assert bands["high"] == [20, 30, 45, 60, 75, 100, 250]

    jets = mock_jets(300)
    jets["MockTagger_pb"][0] = np.nan
    with h5py.File("jets.h5", "w") as file:
        file["jets"] = jets
    assert (
        evaluate(run, ["data.path=jets.h5"])["items"]
        == (jets["HadronConeExclTruthLabelID"] < 15).sum()
    )
    with pytest.raises(InputError, match=r"jets\.h5: the jets have no SV1_mass.*abs_eta"):
        fit(load_config("btagging", [*QUIET, "data.path=jets.h5", "jets.inputs=[pt,SV1_mass]"]))


def test_a_run_names_no_code_to_load(examples, monkeypatch):
    run = fit(load_config("digits", [*QUIET, "trainer.max_steps=1"]))
    monkeypatch.delenv(registry.VARIABLE)
    del TASKS.known["digits"]
    with pytest.raises(InputError, match="name that in LIGHTNING_UQ_TASKS"):
        evaluate(run)


def test_a_task_that_lacks_something_is_refused(examples, monkeypatch, tmp_path):
    class Mine(ArrayTask):
        task, classes = "mine", ("a", "b")

    with pytest.raises(InputError, match="Mine must define build_network and read"):
        register_task(Mine)
    (tmp_path / "eager.py").write_text("from lightning_uq.experiment import *\nload_config('mpv')")
    monkeypatch.setenv(registry.VARIABLE, "eager.py")
    with pytest.raises(InputError, match="starts work when it is imported"):
        load_config("mpv")


@pytest.mark.slow
def test_a_script_sweeps_its_task_in_workers_on_two_ranks(tmp_path):
    script = {"program": [sys.executable, str(EXAMPLES / "digits.py")], "cwd": tmp_path}
    words = [*QUIET, "method=variational", "seed=0", "trainer.max_epochs=6", "trainer.devices=2"]
    command("sweep", "digits", *words, **script)
    (folder,) = tmp_path.glob("runs/digits/digits-*")
    assert json.loads((folder / "metrics.json").read_bytes())["accuracy"] > 0.8
    for devices in (1, 2):
        command(
            "duq",
            folder,
            "duq.passes=20",
            "launch.threads=1",
            f"trainer.devices={devices}",
            **script,
        )
        (folder / "studies/duq_items.csv").rename(tmp_path / f"{devices}.csv")
    assert (tmp_path / "1.csv").read_text() == (tmp_path / "2.csv").read_text()
