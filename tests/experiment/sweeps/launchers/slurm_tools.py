"""What the tests share that run against the Slurm of `make test-slurm`."""

import os
import subprocess

import pytest

NEEDS_SLURM = [
    pytest.mark.slurm,
    pytest.mark.skipif("LIGHTNING_UQ_TEST_SLURM" not in os.environ, reason="use make test-slurm"),
]
ONE_RUN = ["method=deterministic", "seed=0"]


def queue(partitions="normal,grace"):
    command = ["squeue", "--noheader", f"--partition={partitions}"]
    return subprocess.check_output(command, text=True)


def sleeping(folder, seconds):
    """Settings for slow steps, which are saved only when Slurm's signal asks for it."""
    (folder / "sleep").touch()
    (folder / "steps").touch()
    callback = f"class_path: {__package__}.sleepy.Sleep, init_args: {{seconds: {seconds}}}"
    return [f"trainer.callbacks=[{{{callback}}}]", "checkpoint.every_seconds=100000"]


def steps(folder):
    """For each step that was trained: how often its job had been restarted, and its number."""
    return [tuple(map(int, line.split())) for line in (folder / "steps").read_text().splitlines()]


def logs(folder):
    return "".join(log.read_text() for log in folder.glob("out/slurm/*/*_log.*"))
