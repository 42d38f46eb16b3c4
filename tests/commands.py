"""The command line in a process of its own, as a user or a batch system starts it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

PROGRAM = [sys.executable, "-m", "lightning_uq"]
PATIENCE_SECONDS = 300


@contextmanager
def started(*words, program=PROGRAM, env=(), **options):
    """It leads a process group, as a shell's job does."""
    process = subprocess.Popen(
        [*program, *map(str, words)],
        env=os.environ | dict(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        # Under a background job, it would inherit a deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def output_of(process, status=0, seconds=PATIENCE_SECONDS):
    output, _ = process.communicate(timeout=seconds)
    assert process.returncode == status, output
    return output


def run(*words, status=0, seconds=PATIENCE_SECONDS, **options):
    with started(*words, **options) as process:
        return output_of(process, status, seconds)


def wait_for(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
