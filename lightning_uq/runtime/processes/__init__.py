"""Worker processes that never outlive the process that started them."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from loky import ProcessPoolExecutor, cpu_count

Result = TypeVar("Result")

# A launcher puts its process id here, for commands that another program starts on its behalf.
PARENT_VARIABLE = "LIGHTNING_UQ_PARENT"

# Below this, starting processes costs about as much as they save.
_MIN_PARALLEL_SECONDS = 5.0
_WATCH_SECONDS = 0.2


def thread_limits(threads: int) -> dict[str, str]:
    """Return the environment variables that limit a process to this many threads."""
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "NUMBA")}
    return limits | {"OPENBLAS_NUM_THREADS": "1"}


def exit_with_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        leads_group = os.getpgrp() == os.getpid()
        os.kill(0 if leads_group else os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def map_on_cores(
    function: Callable[[Any], Result], jobs: Sequence[Any], workers: int | None = None
) -> Iterator[Result]:
    """Yield the jobs' results in order. They run in this process until a pool would be faster."""
    workers, began = workers or cpu_count(), time.perf_counter()
    for done, job in enumerate(jobs, start=1):
        yield function(job)
        left = len(jobs) - done
        seconds_left = (time.perf_counter() - began) / done * left
        if min(workers, left) > 1 and seconds_left > _MIN_PARALLEL_SECONDS:
            # Unlike the standard library's pool, this does not import the user's script again.
            pool = ProcessPoolExecutor(
                min(workers, left),
                initializer=exit_with_parent,
                initargs=(os.getpid(),),
                # loky restarts a worker whose memory grows, which a job's may do with no leak.
                env=thread_limits(1) | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
            )
            try:
                yield from pool.map(function, jobs[done:])
            finally:
                pool.shutdown(kill_workers=True)
            return
