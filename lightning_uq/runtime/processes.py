"""Worker processes that never outlive the process that started them."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from loky import ProcessPoolExecutor, cpu_count

Result = TypeVar("Result")

# In this variable, a launcher gives its process id to commands that another program starts for it.
PARENT_VARIABLE = "LIGHTNING_UQ_PARENT"

# Below this, starting processes costs about as much as they save.
_WORTH_SHARING_SECONDS = 5.0
_WATCH_SECONDS = 0.2


def thread_limits(threads: int) -> dict[str, str]:
    """The environment of a process that computes on so many threads."""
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
    """The jobs' results in order. They run here until they prove slow enough to share out."""
    workers, began = workers or cpu_count(), time.perf_counter()
    for done, job in enumerate(jobs, start=1):
        yield function(job)
        left = len(jobs) - done
        seconds_left = (time.perf_counter() - began) / done * left
        if min(workers, left) > 1 and seconds_left > _WORTH_SHARING_SECONDS:
            # Unlike the standard library's pool, this does not import the user's script again.
            pool = ProcessPoolExecutor(
                min(workers, left),
                initializer=exit_with_parent,
                initargs=(os.getpid(),),
                # A job may well hold more than loky takes for a leak.
                env=thread_limits(1) | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
            )
            try:
                yield from pool.map(function, jobs[done:])
            finally:
                pool.shutdown(kill_workers=True)
            return
