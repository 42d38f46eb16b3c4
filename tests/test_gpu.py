"""Every command on CUDA, held against the CPU's answer for the same weights."""

import json

import h5py
import numpy as np
import pytest
import torch

from lightning_uq.cli import main
from lightning_uq.experiment import evaluate, fit, load_config, predict, sweep
from lightning_uq.strategies import STRATEGIES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
each_task = pytest.mark.parametrize("task", ["mpv", "single", "segmentation"])


@pytest.fixture
def on_gpu(task, small_store, tmp_path):
    return [
        f"data.path={small_store}",
        f"output={tmp_path / 'out'}",
        "trainer.accelerator=cuda",
        "trainer.max_epochs=2",
        "data.batch_size=8",
        "ensemble.size=2",
        "mc_dropout.passes=3",
        "variational.passes=3",
        "wandb.mode=disabled",
        "launch.parallel=0",
        "report.enabled=false",
        *["model.depth=2"] * (task == "segmentation"),
    ]


def probs_in(path):
    with h5py.File(path) as file:
        return file["probs"][:]


@each_task
def test_every_method_runs_in_a_worker(task, on_gpu):
    methods = f"method=[{','.join(STRATEGIES)}]"
    table = sweep(task, [*on_gpu, "seed=0", methods, "launch.parallel=1"])
    assert len({row.runs[0]["nll"] for row in table.rows}) == len(STRATEGIES)


@each_task
@pytest.mark.parametrize("method", ["naive_ensemble", "edl_br"])
def test_the_cpu_gives_the_same_answers(task, method, on_gpu, small_store, tmp_path):
    run = fit(load_config(task, [*on_gpu, f"method={method}"]))
    for device in ("cpu", "cuda"):
        predict(run.path, small_store, tmp_path / device, [f"trainer.accelerator={device}"])
    np.testing.assert_allclose(probs_in(tmp_path / "cuda"), probs_in(tmp_path / "cpu"), atol=1e-4)


@each_task
@pytest.mark.parametrize("method", ["mc_dropout", "variational"])
def test_a_seed_repeats_bit_for_bit(task, method, on_gpu, tmp_path):
    first, second = (
        fit(load_config(task, [*on_gpu, f"method={method}", f"output={tmp_path / name}"]))
        for name in "ab"
    )
    np.testing.assert_array_equal(*(probs_in(r.path / "predictions.h5") for r in (first, second)))


@each_task
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_is_close_to_float32(task, precision, on_gpu):
    run = fit(load_config(task, [*on_gpu, f"trainer.precision={precision}"]))
    exact = evaluate(run.path, ["trainer.precision=32-true"])
    assert run.metrics["nll"] == pytest.approx(exact["nll"], rel=0.03)
    assert run.metrics["nll"] != exact["nll"]


@each_task
def test_the_studies_run(task, on_gpu, capsys):
    run = fit(load_config(task, [*on_gpu, "method=mc_dropout", "data.num_workers=2"]))
    assert main(["scan", str(run.path), "shift.energy_scale=0.5", "report.enabled=false"]) == 0
    capsys.readouterr()
    assert main(["duq", str(run.path), "duq.passes=50", "report.enabled=false", "--json"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["observed"] <= 1
