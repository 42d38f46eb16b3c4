"""Against the Slurm that `make test-slurm` starts."""

import signal
import subprocess

import pytest

from lightning_uq import InputError
from lightning_uq.experiment import SweepError, sweep
from tests.commands import output_of, started, wait_for
from tests.experiment.sweeps.launchers.slurm_tools import (
    NEEDS_SLURM,
    ONE_RUN,
    logs,
    queue,
    sleeping,
    steps,
)

pytestmark = NEEDS_SLURM

TRAINING = ["--partition=grace", "--name=lightning_uq-train"]


def preempt():
    command = ["srun", "--partition=urgent", "--nodes=2", "--cpus-per-task=2", "true"]
    # Well before a GraceTime would be over.
    subprocess.run(command, check=True, timeout=120)


def wait_for_a_step(folder, restarts):
    wait_for(lambda: any(each == restarts for each, _ in steps(folder)))


def test_the_table_and_report_are_those_of_a_local_sweep(quick, tmp_path):
    settings = [*quick, "method=[deterministic,naive_ensemble]", "seed=[0,1]"]
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    unattended = [*settings, "slurm.wait=false", "report.enabled=true"]
    assert sweep("mpv", unattended, launcher="slurm") is None
    wait_for(lambda: not queue())
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()
    assert (tmp_path / "out" / "report.html").exists()


def test_a_preempted_job_on_two_devices_resumes(quick, tmp_path):
    settings = [*quick, *ONE_RUN, *sleeping(tmp_path, 1), "trainer.devices=2", "data.batch_size=2"]
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    with started("sweep", "mpv", "--launcher=slurm", *settings) as process:
        wait_for_a_step(tmp_path, restarts=0)
        preempt()
        (tmp_path / "sleep").unlink()
        output_of(process)
    assert "resuming" in logs(tmp_path)
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()


def test_a_job_on_two_nodes_is_requeued_once_by_a_warning_and_once_by_a_grace_time(quick, tmp_path):
    settings = [*quick, *ONE_RUN, *sleeping(tmp_path, 1), "data.batch_size=2"]
    local = sweep("mpv", [*settings, "trainer.devices=2", f"output={tmp_path / 'local'}"])
    settings += ["trainer.num_nodes=2", "slurm.partition=grace", "data.num_workers=1"]
    with started("sweep", "mpv", "--launcher=slurm", *settings) as process:
        wait_for_a_step(tmp_path, restarts=0)
        subprocess.run(["scancel", "--signal=USR2", *TRAINING], check=True)
        wait_for_a_step(tmp_path, restarts=1)
        preempt()
        (tmp_path / "sleep").unlink()
        output_of(process)
    assert logs(tmp_path).count("Requeuing") == logs(tmp_path).count("resuming") == 2
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()


def test_scancel_cancels_and_a_cpu_job_sees_no_gpu(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    settings = [*quick, *ONE_RUN, *sleeping(tmp_path, 1), "data.batch_size=2"]
    settings += ["trainer.accelerator=auto", "slurm.partition=grace", "slurm.wait=false"]
    sweep("mpv", settings, launcher="slurm")
    wait_for_a_step(tmp_path, restarts=0)
    subprocess.run(["scancel", *TRAINING], check=True)
    wait_for(lambda: not queue())
    assert "visible GPUs: ''" in logs(tmp_path)
    assert {restarts for restarts, _ in steps(tmp_path)} == {0}
    assert "did not finish" in logs(tmp_path)


def test_a_failed_job_is_explained_and_holds_up_no_other(quick):
    with pytest.raises(SweepError) as caught:
        sweep("mpv", [*quick, *ONE_RUN, "optim.lr=[1e30,0.01]"], launcher="slurm")
    assert [row.failed for row in caught.value.table.rows] == [1, 0]
    assert "NaN" in str(caught.value.table)


def test_ctrl_c_cancels_the_jobs(quick):
    with started("sweep", "mpv", "--launcher=slurm", *quick, "trainer.max_epochs=999") as process:
        wait_for(lambda: queue().count("Dependency") > 1)
        process.send_signal(signal.SIGINT)
        output_of(process, status=130)
    wait_for(lambda: not queue(), seconds=30)


def test_the_users_sbatch_defaults_apply(quick, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "elsewhere")
    with pytest.raises(InputError, match="elsewhere"):
        sweep("mpv", quick, launcher="slurm")


def test_slurms_refusal_is_passed_on(quick):
    with pytest.raises(InputError, match=r"Slurm refused.*partition"):
        sweep("mpv", [*quick, "slurm.partition=nowhere"], launcher="slurm")
    assert not queue()
