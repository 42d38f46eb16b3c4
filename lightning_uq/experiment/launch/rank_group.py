"""Runs a function with one process per device, started here or by torchrun or srun."""

import os
import socket
from collections.abc import Callable, Mapping
from copy import deepcopy
from multiprocessing.connection import Connection, wait
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from lightning.fabric.plugins.environments import SLURMEnvironment

from lightning_uq.errors import DivergedError, InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch import devices
from lightning_uq.runtime import ranks
from lightning_uq.runtime.processes import thread_limits
from lightning_uq.runtime.processes.worker import Worker
from lightning_uq.runtime.ranks import RankInfo

Result = TypeVar("Result")


def on_devices(config: Config, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function(config, *arguments)` on this node's ranks. Return the first rank's result."""
    if info := _external_rank(config):
        return _call(info, _slurm_init_method() or "env://", function, config, *arguments)
    if devices.rank_count(config) == 1 and not devices.listed_gpus(config):
        return _call(RankInfo(), "", function, config, *arguments)
    with RankGroup(config, next(iter(devices.gpu_sets(config)), {})) as group:
        return group.run(function, config, *arguments)


def starts_global_zero(config: Config) -> bool:
    """Whether `on_devices` runs rank 0 from this process, of all that a launcher has started."""
    info = _external_rank(config)
    return info.rank == 0 if info else _node_rank(config) == 0


class RankGroup:
    """This node's ranks, as worker processes. They start when needed, and serve many calls."""

    def __init__(self, config: Config, env: Mapping[str, str]) -> None:
        count, nodes = devices.device_count(config), config.trainer.num_nodes
        node = _node_rank(config)
        self._ranks = [RankInfo(device, count, node, nodes) for device in range(count)]
        self._env = thread_limits(devices.thread_count(config)) | dict(env)
        self._workers: list[Worker] = []
        self._results: dict[Worker, Any] = {}
        self._scratch: TemporaryDirectory[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        self.close(graceful=error is None)

    @property
    def busy(self) -> list[Connection]:
        """The connections of the ranks that are still running. Wait on them before `collect`."""
        return [worker.connection for worker in self._workers if worker not in self._results]

    def run(self, function: Callable[..., Result], config: Config, *arguments: Any) -> Result:
        self.start(function, config, *arguments)
        while self.busy:
            wait(self.busy)
            self.collect()
        return self._results[self._workers[0]]

    def start(self, function: Callable[..., Any], config: Config, *arguments: Any) -> None:
        if not self._workers:
            self._start_workers()
        config = deepcopy(config)
        # Each worker sees only its group's GPUs.
        config.trainer.devices = str(len(self._ranks))
        self._results = {}
        for worker, info in zip(self._workers, self._ranks, strict=True):
            worker.start(_call, info, self._init_method, function, config, *arguments)

    def collect(self) -> None:
        """Take the results that have come, and raise the first error."""
        try:
            for worker in self._workers:
                if worker not in self._results and worker.connection.poll():
                    self._results[worker] = worker.result()
        except Exception as error:
            # The other ranks would wait for ever, and a failed GPU call can spoil its process.
            if self._ranks[0].world_size > 1 or not isinstance(error, DivergedError):
                self.close()
            raise

    def close(self, *, graceful: bool = False) -> None:
        for worker in self._workers:
            worker.connection.close()
        while self._workers:
            self._workers.pop().close(graceful=graceful)
        if self._scratch:
            self._scratch.cleanup()

    def _start_workers(self) -> None:
        env, info, self._init_method = dict(self._env), self._ranks[0], ""
        if info.nodes > 1:
            self._init_method = _slurm_init_method() or "env://"
        elif info.world_size > 1:
            # On one node, a file store and the loopback interface avoid opening a network port.
            self._scratch = TemporaryDirectory()
            self._init_method = f"file://{self._scratch.name}/ranks"
            loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            env["GLOO_SOCKET_IFNAME"] = loopback
        self._workers = [Worker(env) for _ in self._ranks]


def _call(
    info: RankInfo,
    init_method: str,
    function: Callable[..., Result],
    config: Config,
    *arguments: Any,
) -> Result:
    if ranks.current() != info:
        ranks.init_process_group(info, init_method, on_gpus=devices.gpu_count(config) > 0)
    with devices.computing(config):
        return function(config, *arguments)


def _external_rank(config: Config) -> RankInfo | None:
    """Return this process's rank, if torchrun or srun started one process per device."""
    count, nodes = devices.device_count(config), config.trainer.num_nodes
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launcher, rank, tasks = "torchrun", os.environ["RANK"], int(os.environ["WORLD_SIZE"])
    else:
        tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", nodes))
        # One task for each node starts its own group, and single-device tasks are independent.
        if tasks == nodes or count * nodes == 1:
            return None
        launcher, rank = "srun", os.environ["SLURM_PROCID"]
    if tasks != count * nodes:
        raise InputError(
            f"{launcher} started {tasks} processes, but trainer.devices × trainer.num_nodes is "
            f"{count} × {nodes}. Make them agree."
        )
    return RankInfo(int(rank) % count, count, int(rank) // count, nodes)


def _slurm_init_method() -> str | None:
    """Return the rendezvous address under Slurm, unless MASTER_ADDR and MASTER_PORT are set."""
    if "SLURM_JOB_ID" not in os.environ or {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return None
    host = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_JOB_NODELIST"])
    # Jobs that share a node get different ports, below those that the system hands out.
    port = os.environ.get("MASTER_PORT", 15_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000)
    return f"tcp://{os.environ.get('MASTER_ADDR', host)}:{port}"


def _node_rank(config: Config) -> int:
    nodes = config.trainer.num_nodes
    if nodes == 1:
        return 0
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 0)) == nodes:
        return int(os.environ["SLURM_PROCID"])
    is_set = {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    if is_set and os.environ.get("NODE_RANK", "") in map(str, range(nodes)):
        return int(os.environ["NODE_RANK"])
    raise InputError(
        f"trainer.num_nodes is {nodes}, so start this command on each node: through srun or "
        f"torchrun, or with MASTER_ADDR, MASTER_PORT and NODE_RANK (0 to {nodes - 1}) set."
    )
