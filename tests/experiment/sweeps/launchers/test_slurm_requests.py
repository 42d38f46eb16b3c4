"""What a sweep asks of Slurm, as seen by stand-ins for its commands."""

import os
import re

import pytest

from lightning_uq import InputError
from lightning_uq.experiment import SweepError, sweep

COMMANDS = {
    "sbatch": """
        if grep -Eq -- "$REFUSED" "$1"; then echo "sbatch: error: $REASON" >&2; exit 1; fi
        cp "$1" "$HERE/job$(ls "$HERE" | grep -c '^job')"
        echo "Submitted batch job $(ls "$HERE" | grep -c '^job')"
    """,
    # The jobs are in a hidden partition, and are there for one poll.
    "squeue": """
        case "$*$SQUEUE_PARTITION" in *--all*[0-9]) ;; *) exit ;; esac
        [ -e "$HERE/seen" ] && touch "$HERE/waited" || { touch "$HERE/seen"; echo 1; }
    """,
    "scancel": 'echo "$@" >> "$HERE/cancelled"',
    "srun": "exit 1",
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    folder = tmp_path / "slurm"
    folder.mkdir()
    for name, script in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\nHERE='{folder}'\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("REFUSED", "^nothing$")
    for name in [name for name in os.environ if name.startswith("SBATCH_")]:
        monkeypatch.delenv(name)
    return folder


@pytest.fixture
def submit(slurm, quick):
    """`submit(*overrides)` gives the options of each job that sbatch has accepted."""

    def options(*overrides):
        settings = [*quick, "method=deterministic", "seed=0", "slurm.wait=false", *overrides]
        sweep("mpv", settings, launcher="slurm")
        scripts = [path.read_text() for path in sorted(slurm.glob("job*"))]
        found = [re.findall(r"^#SBATCH --([\w-]+)=(.*)", each, re.MULTILINE) for each in scripts]
        assert all(len(each) == len(dict(each)) for each in found)
        return list(map(dict, found))

    return options


def resources(job):
    return [job.get(name) for name in ("gres", "cpus-per-task", "mem")]


@pytest.mark.parametrize(
    ("overrides", "of_trial", "of_table"),
    [
        ("trainer.accelerator=auto", [None, "1", "8G"], [None, "1", "8G"]),
        (
            "trainer.accelerator=gpu trainer.devices=4 data.num_workers=3",
            ["gpu:4", "16", "56G"],
            ["gpu:1", "1", "8G"],
        ),
        ("slurm.cores=6 slurm.memory_gb=3", [None, "6", "3G"], [None, "1", "3G"]),
        (
            "trainer.accelerator=gpu slurm.options=[gpus=a100:1,mem-per-gpu=9G,cpus-per-task=5]",
            [None, "5", None],
            [None, "5", None],
        ),
        (
            "trainer.accelerator=gpu slurm.options=[gres=scratch:10]",
            ["scratch:10,gpu:1", "1", "8G"],
            ["scratch:10,gpu:1", "1", "8G"],
        ),
    ],
)
def test_jobs_ask_for_gpus_cores_and_memory(submit, overrides, of_trial, of_table):
    assert list(map(resources, submit(*overrides.split()))) == [of_trial, of_table]


def test_a_refused_table_job_cancels_nothing(submit, slurm, monkeypatch, caplog):
    monkeypatch.setenv("REFUSED", "job-name=.*table")
    monkeypatch.setenv("REASON", "QOSMaxSubmitJobPerUserLimit")
    assert [job["job-name"] for job in submit()] == ["lightning_uq-train"]
    assert not (slurm / "cancelled").exists()
    assert "QOSMaxSubmitJobPerUserLimit" in caplog.text


def test_only_the_default_memory_is_dropped_when_it_is_refused(submit, monkeypatch, caplog):
    monkeypatch.setenv("REFUSED", "--mem=")
    monkeypatch.setenv("REASON", "Memory specification can not be satisfied")
    with pytest.raises(InputError, match="Memory specification"):
        submit("slurm.memory_gb=8")
    assert [job.get("mem") for job in submit()] == [None, None]
    assert caplog.text.count("slurm.memory_gb") == 1


def test_the_command_waits_for_jobs_that_squeue_would_hide(submit, slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    with pytest.raises(SweepError):
        submit("slurm.wait=true")
    assert (slurm / "waited").exists()
