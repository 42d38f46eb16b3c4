"""Runs a sweep's jobs in parallel on this machine's GPUs or cores."""

import logging
from contextlib import ExitStack
from itertools import cycle, islice
from multiprocessing.connection import wait

import psutil
from loky import cpu_count

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch import devices
from lightning_uq.experiment.launch.rank_group import RankGroup, on_devices
from lightning_uq.experiment.sweeps.grid import Grid
from lightning_uq.experiment.sweeps.jobs import Job, reason_for, run_job
from lightning_uq.experiment.sweeps.plan import Failures, Plan

_BYTES_PER_PROCESS = 1.5e9

_log = logging.getLogger(__name__)


def check(grid: Grid) -> None:
    for config in grid.configs:
        devices.check_machine(config)
    if grid.configs[0].trainer.num_nodes > 1:
        raise InputError("a sweep with trainer.num_nodes above 1 needs --launcher slurm")


def slots(config: Config, jobs: int) -> list[dict[str, str]]:
    """Return the environment variables of each trial that can run at the same time."""
    sets, each = devices.gpu_sets(config), devices.device_count(config)
    by_cores = cpu_count() // (each * (devices.thread_count(config) + config.data.num_workers))
    by_memory = int(psutil.virtual_memory().available / (each * _BYTES_PER_PROCESS))
    count = config.launch.parallel or len(sets) or max(1, min(by_cores, by_memory))
    shared = islice(cycle(sets or [{}]), min(count, jobs))
    # Each trial's progress bar gets a line of its own.
    return [env | {"TQDM_POSITION": str(slot)} for slot, env in enumerate(shared)]


def launch(plan: Plan) -> Failures:
    queue = _Queue(plan.jobs())
    if plan.config.launch.parallel == 0:
        while job := queue.take():
            try:
                on_devices(job.config, run_job, job)
                queue.end(job)
            except Exception as error:  # whatever it is, the other trials go on
                queue.end(job, error)
        return queue.failures
    with ExitStack() as stack:
        envs = slots(plan.config, queue.size)
        groups = [stack.enter_context(RankGroup(plan.config, env)) for env in envs]
        _run_in_parallel(groups, queue)
    return queue.failures


class _Queue:
    def __init__(self, jobs: list[Job]) -> None:
        self._waiting, self.size = list(jobs), len(jobs)
        self._untrained = {job.trains for job in jobs}
        self.failures: dict[str, str] = {}

    def take(self) -> Job | None:
        """Remove and return the first job that is not waiting for a network to be trained."""
        for index, job in enumerate(self._waiting):
            if self._untrained.isdisjoint(job.needs):
                del self._waiting[index]
                _log.info(f"[{self.size - len(self._waiting)}/{self.size}] {job.title}")
                return job
        return None

    def end(self, job: Job, error: Exception | None = None) -> None:
        self._untrained.discard(job.trains)
        if error:
            self.failures[job.folder.name] = reason_for(error)
            _log.warning(f"{job.title} failed: {reason_for(error)}.")


def _run_in_parallel(groups: list[RankGroup], queue: _Queue) -> None:
    running: dict[RankGroup, Job] = {}
    while True:
        for group in groups:
            if group not in running and (job := queue.take()):
                group.start(run_job, job.config, job)
                running[group] = job
        if not running:
            return
        wait([connection for group in running for connection in group.busy])
        for group in list(running):
            try:
                group.collect()
            except Exception as error:  # whatever it is, the other trials go on
                queue.end(running.pop(group), error)
            else:
                if not group.busy:
                    queue.end(running.pop(group))
