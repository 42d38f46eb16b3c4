"""Maps a function over jobs in worker processes.

The pools of libraries hold named semaphores, which a killed command leaves behind with a warning.
"""

import pickle
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any, TypeVar

import cloudpickle
from loky import cpu_count

from lightning_uq.runtime.processes import thread_limits
from lightning_uq.runtime.processes.worker import Worker

Result = TypeVar("Result")

# Below this, starting processes costs about as much as they save.
_MIN_PARALLEL_SECONDS = 5.0
# How far the workers may run ahead of the oldest unfinished job.
_AHEAD_PER_WORKER = 8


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
            yield from map_in_workers(function, jobs[done:], workers)
            return


def map_in_workers(
    function: Callable[[Any], Result], jobs: Sequence[Any], workers: int
) -> Generator[Result, None, None]:
    """Yield the jobs' results in order, from fresh processes. The first job to fail raises."""
    with ExitStack() as stack:
        idle = []
        for _ in range(min(workers, len(jobs))):
            idle.append(Worker(thread_limits(1)))
            stack.callback(idle[-1].close)
        busy: dict[Worker, int] = {}
        ended: dict[int, Result | Exception] = {}
        started = 0
        for number in range(len(jobs)):
            limit = min(len(jobs), number + _AHEAD_PER_WORKER * workers)
            while True:
                while idle and started < limit:
                    # cloudpickle also sends the classes of a user's script, without running it.
                    idle[-1].start(_call, cloudpickle.dumps((function, jobs[started])))
                    busy[idle.pop()], started = started, started + 1
                if number in ended:
                    break
                ready = wait([worker.connection for worker in busy])
                for worker in [each for each in busy if each.connection in ready]:
                    job = busy.pop(worker)
                    try:
                        ended[job] = worker.result()
                        idle.append(worker)
                    except Exception as error:  # kept for its turn, so that it is always the same
                        ended[job] = error
            if isinstance(result := ended.pop(number), Exception):
                raise result
            yield result


def _call(pickled: bytes) -> Any:
    function, job = pickle.loads(pickled)
    return function(job)
