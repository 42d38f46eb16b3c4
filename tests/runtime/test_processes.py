import os
import signal
import sys
import time

import pytest

from lightning_uq import InputError, TrialError
from lightning_uq.runtime.processes.pool import map_in_workers
from lightning_uq.runtime.processes.signals import postponed_signals
from tests.commands import output_of, run, started

PYTHON = [sys.executable, "-c"]
WATCHED = """
import ctypes, os, signal, time
from lightning_uq.runtime.processes import signals
signals._GRACE_SECONDS = {grace}
with signals.exit_on_sigterm():
    {work}
"""


def test_sigterm_ends_a_call_that_never_returns_to_python():
    # The signal is sent from within the one call, which holds the GIL as a long NumPy call may.
    work = (
        "import itertools as i; kill = map(ctypes.PyDLL(None).kill, [os.getpid()], [15]); "
        "sum(i.chain(kill, i.repeat(0)))"
    )
    script = WATCHED.format(grace=0.1, work=work)
    assert "after SIGTERM" in run(script, program=PYTHON, status=-9, seconds=60)


def test_sigterm_otherwise_lets_a_command_clean_up():
    script = WATCHED.format(grace=60, work="print(flush=True); time.sleep(60)")
    with started(script, program=PYTHON) as process:
        process.stdout.readline()
        process.terminate()
        assert output_of(process, 143) == ""


def test_sigterm_to_a_forked_worker_spares_the_command():
    work = "os.fork() or os.kill(os.getpid(), 15); os.wait(); time.sleep(0.5); print('alive')"
    script = WATCHED.format(grace=0, work=work)
    assert run(script, program=PYTHON) == "alive\n"


def test_a_postponed_signal_comes_after_the_block():
    steps = []
    before = signal.signal(signal.SIGTERM, lambda *_: steps.append("handler"))
    try:
        with postponed_signals():
            signal.raise_signal(signal.SIGTERM)
            steps.append("block")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert steps == ["block", "handler"]


def test_a_pool_keeps_the_order_of_results_and_of_errors():
    def square(number):
        time.sleep(0.1 if number in (0, 30) else 0)
        if number >= 30:
            raise InputError(f"job {number}")
        return number**2

    results = map_in_workers(square, range(40), workers=3)
    assert [next(results) for _ in range(30)] == [number**2 for number in range(30)]
    with pytest.raises(InputError, match="job 30"):
        next(results)


def test_a_pool_says_how_a_worker_died():
    with pytest.raises(TrialError, match="killed"):
        list(map_in_workers(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0], workers=1))


def test_a_killed_pool_leaves_no_warning():
    script = """
import os, time
from lightning_uq.runtime.processes.pool import map_in_workers
for _ in map_in_workers(time.sleep, [0, 600, 600], workers=2):
    os.kill(os.getpid(), 9)
"""
    # The output ends only when the workers have.
    assert run(script, program=PYTHON, status=-9, seconds=60) == ""
