"""Against the one-node Slurm that `make test-slurm` starts."""

import os
import signal
import subprocess

import pytest

from lightning_uq import InputError
from lightning_uq.experiment import SweepError, sweep
from tests.commands import output_of, started, wait_for

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("LIGHTNING_UQ_TEST_SLURM" not in os.environ, reason="use make test-slurm"),
]

ONE_RUN = ["method=deterministic", "seed=0"]


def queue():
    return subprocess.check_output(["squeue", "--noheader"], text=True)


def test_the_table_and_report_are_those_of_a_local_sweep(quick, tmp_path):
    settings = [*quick, "method=[deterministic,naive_ensemble]", "seed=[0,1]"]
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    unattended = [*settings, "slurm.wait=false", "report.enabled=true"]
    assert sweep("mpv", unattended, launcher="slurm") is None
    wait_for(lambda: not queue())
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()
    assert (tmp_path / "out" / "report.html").exists()


def test_a_preempted_job_on_two_devices_resumes(quick, tmp_path):
    settings = [*quick, *ONE_RUN, "trainer.devices=2", "trainer.max_epochs=150"]
    settings.append("optim.patience=150")
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    with started("sweep", "mpv", "--launcher=slurm", *settings) as process:
        wait_for(lambda: list(tmp_path.glob("out/networks/.partial-*/resume/last.ckpt")))
        subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)
        output_of(process)
    assert "resuming" in "".join(log.read_text() for log in tmp_path.glob("out/slurm/*/*_log.*"))
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()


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
