"""The main process of a Slurm job, which has its work saved and requeues it when it must stop.

Slurm sends SIGUSR2 shortly before the time limit. It sends SIGTERM when it cancels or requeues a
job, but also when a pre-emption's GraceTime begins. Some sites signal only this process, and others
all of its descendants. So the work runs in a child that has both signals blocked, and this process
on the first node alone decides. It imports no torch, so as to be ready at once.
"""

import logging
import os
import pickle
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from lightning_uq.errors import TrialError
from lightning_uq.runtime import logs
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.runtime.processes.worker import Worker

_WARNING_SIGNAL = signal.SIGUSR2
_SAVED_SIGNAL = signal.SIGUSR1
_STOP_SIGNALS = (_WARNING_SIGNAL, signal.SIGTERM)
# The id of the process that hears of each save.
_LISTENER_VARIABLE = "LIGHTNING_UQ_SLURM_PROCESS"
_MAX_STARTS_WITHOUT_SAVE = 5
# Slurm's default KillWait is 30 s.
_SAVE_SECONDS_ON_SIGTERM = 20.0
_POLL_SECONDS = 0.1
_SCONTROL_TRIES = 3

_log = logging.getLogger(__name__)


def is_save_requested() -> bool:
    """In a job's work: whether it has been asked to save, since this was last called."""
    if _LISTENER_VARIABLE not in os.environ or _WARNING_SIGNAL not in signal.sigpending():
        return False
    signal.sigwait([_WARNING_SIGNAL])
    return True


def report_save() -> None:
    """In a job's work: tell the main process that the state is on disk."""
    if listener := os.environ.get(_LISTENER_VARIABLE):
        with suppress(ProcessLookupError):
            os.kill(int(listener), _SAVED_SIGNAL)


def failures(folder: Path) -> dict[str, str]:
    """Return why each job with this folder failed, by its name."""
    return {path.stem: read_json(path) for path in folder.glob("failed/*.json")}


class SlurmJob:
    """A call for submitit to make on each of a job's nodes.

    Args:
        call: The work. It must go on from its saved state when it is called again.
        name: The job's name in `failures`.
        folder: Where the jobs of a sweep keep their records.
        env: Environment variables for the work.
        save_seconds: How long the work may take to save, before the time limit.
    """

    def __init__(
        self,
        call: Callable[[], Any],
        name: str,
        folder: Path,
        env: Mapping[str, str],
        save_seconds: float,
    ) -> None:
        # Unpickling it imports torch, which is left to the child.
        self._call, self._env, self._save_seconds = pickle.dumps(call), dict(env), save_seconds
        self._failure = folder / "failed" / f"{name}.json"
        self._starts = folder / "starts_without_save" / f"{name}.json"
        self._signals: list[int] = []
        self._saves = 0

    def __call__(self) -> None:
        # These take the place of submitit's handlers.
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        signal.signal(_SAVED_SIGNAL, self._on_save)
        with logs.log_to_stderr(logging.INFO):
            try:
                self._run(is_first_node=os.environ["SLURM_PROCID"] == "0")
            except TrialError as error:
                _log.error(error)
                # Of several nodes, the first to fail knows the cause.
                with suppress(OSError):
                    if not self._failure.exists():
                        write_json(self._failure, str(error))
                raise SystemExit(1) from None

    def _run(self, *, is_first_node: bool) -> None:
        env = self._env
        if is_first_node:
            self._failure.unlink(missing_ok=True)
            self._count_start()
            env = env | {_LISTENER_VARIABLE: str(os.getpid())}
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        worker = Worker(env)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        with closing(worker):
            worker.start(_call_pickled, self._call)
            while not worker.connection.poll(_POLL_SECONDS):
                if self._signals and is_first_node:
                    self._wait_for_save(worker)
                    break
            if not self._has_finished(worker):
                if is_first_node:
                    self._requeue_unless_cancelled()
                else:
                    # To exit now would fail the job before the first node has requeued it.
                    time.sleep(_SAVE_SECONDS_ON_SIGTERM + self._save_seconds)
                raise SystemExit(128 + self._signals[0])
            worker.close(graceful=True)

    def _has_finished(self, worker: Worker) -> bool:
        if not worker.connection.poll():
            return False
        try:
            worker.result()
        except TrialError:
            # The signal may be its cause. If not, it comes again after the requeue.
            if self._signals:
                return False
            raise
        return True

    def _count_start(self) -> None:
        starts = read_json(self._starts) if self._starts.exists() else 0
        if starts >= _MAX_STARTS_WITHOUT_SAVE:
            raise TrialError(
                f"Slurm stopped it {starts} times in a row before it could save any progress. "
                "Raise slurm.minutes, or choose a partition with less pre-emption"
            )
        write_json(self._starts, starts + 1)

    def _on_save(self, *_: object) -> None:
        self._saves += 1
        with suppress(OSError):
            self._starts.unlink()

    def _wait_for_save(self, worker: Worker) -> None:
        saves, is_warning = self._saves, self._signals[0] == _WARNING_SIGNAL
        _log.info(
            f"Slurm sent {signal.Signals(self._signals[0]).name}, so the job saves and stops."
        )
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.send_signal(_WARNING_SIGNAL)
        end = time.monotonic() + (self._save_seconds if is_warning else _SAVE_SECONDS_ON_SIGTERM)
        while self._saves == saves and time.monotonic() < end:
            if worker.connection.poll(_POLL_SECONDS):
                return

    def _requeue_unless_cancelled(self) -> None:
        job = os.environ["SLURM_JOB_ID"]
        # One task of an array has the id of the whole array.
        if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
            job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
        fields = dict(re.findall(r"\b(JobState|PreemptTime)=(\S+)", _scontrol("show", "job", job)))
        is_preempted = fields.get("PreemptTime", "None") != "None"
        # A job that was cancelled, or that Slurm itself has requeued, is no longer RUNNING.
        if fields.get("JobState") == "RUNNING" and (
            is_preempted or _WARNING_SIGNAL in self._signals
        ):
            _log.info(f"Requeuing job {job}.")
            _scontrol("requeue", job)


def _call_pickled(call: bytes) -> None:
    pickle.loads(call)()


def _scontrol(*words: str) -> str:
    for attempt in range(_SCONTROL_TRIES):
        # A busy controller sometimes does not answer.
        time.sleep(attempt)
        done = subprocess.run(["scontrol", *words], capture_output=True, text=True, check=False)
        if not done.returncode:
            return done.stdout
    raise TrialError(f"Slurm stopped it and would not requeue it: {' '.join(done.stderr.split())}")
