"""A job's answers to Slurm's signals, with a stand-in for scontrol."""

import os
import signal
import sys
import time

import psutil
import pytest

from lightning_uq.runtime.processes.slurm_job import failures
from tests.commands import output_of, started, wait_for

pytestmark = pytest.mark.slow

WORK = """
import os, time
from pathlib import Path
from lightning_uq.runtime.processes.slurm_job import SlurmJob, is_save_requested, report_save

def work():
    Path("working").touch()
    while not Path("finish").exists():
        if is_save_requested() and "STUCK" not in os.environ:
            Path("saved").touch()
            report_save()
        time.sleep(0.02)

def main():
    SlurmJob(work, "trial", Path("."), {}, 0.2 if "STUCK" in os.environ else 60)()
"""
SCONTROL = """#!/bin/sh
if [ "$1" = show ]; then echo "JobId=7 $STATE"; exit; fi
if [ -n "$REFUSAL" ]; then echo "$REFUSAL" >&2; exit 1; fi
echo "$@" >> requeued
"""
RUNNING = "JobState=RUNNING PreemptEligibleTime=2026-01-01T00:00:00 PreemptTime=None"
IN_GRACE = "JobState=RUNNING PreemptTime=2026-01-01T00:00:00"


@pytest.fixture
def job(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    (tmp_path / "scontrol").write_text(SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)

    def start(**env):
        (tmp_path / "working").unlink(missing_ok=True)
        usual = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
        usual |= {"SLURM_PROCID": "0", "STATE": RUNNING}
        usual["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        program = [sys.executable, "-c", "import work; work.main()"]
        return started(program=program, env=usual | env, cwd=tmp_path)

    return start


def signal_all(process, number, folder):
    wait_for((folder / "working").exists)
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.send_signal(number)


def stop(job, folder, number=signal.SIGUSR2, **env):
    with job(**env) as process:
        signal_all(process, number, folder)
        output_of(process, 128 + number)


def requeued(folder):
    return (folder / "requeued").read_text().splitlines() if (folder / "requeued").exists() else []


@pytest.mark.parametrize(
    ("number", "state", "commands"),
    [
        (signal.SIGUSR2, RUNNING, ["requeue 7_2"]),
        (signal.SIGTERM, IN_GRACE, ["requeue 7_2"]),
        (signal.SIGTERM, RUNNING, []),
        (signal.SIGTERM, IN_GRACE.replace("RUNNING", "COMPLETING"), []),
        (signal.SIGUSR2, RUNNING.replace("RUNNING", "CANCELLED"), []),
    ],
)
def test_a_job_saves_and_is_requeued_unless_cancelled(job, tmp_path, number, state, commands):
    stop(job, tmp_path, number, STATE=state)
    assert (tmp_path / "saved").exists()
    assert requeued(tmp_path) == commands
    assert not failures(tmp_path)


def test_other_nodes_work_on_and_leave_the_requeue_to_the_first(job, tmp_path):
    with job(SLURM_PROCID="1") as process:
        signal_all(process, signal.SIGUSR2, tmp_path)
        time.sleep(0.5)
        (tmp_path / "finish").touch()
        output_of(process)
    assert not requeued(tmp_path)


def test_only_restarts_in_a_row_without_progress_run_out(job, tmp_path):
    for env in [{"STUCK": "1"}] * 4 + [{}] + [{"STUCK": "1"}] * 5:
        stop(job, tmp_path, **env)
    assert len(requeued(tmp_path)) == 10
    with job() as process:
        output_of(process, 1)
    assert "Raise slurm.minutes" in failures(tmp_path)["trial"]


def test_a_refused_requeue_is_the_jobs_failure(job, tmp_path):
    with job(REFUSAL="Access/permission denied") as process:
        signal_all(process, signal.SIGUSR2, tmp_path)
        output_of(process, 1)
    assert "would not requeue it: Access/permission denied" in failures(tmp_path)["trial"]
