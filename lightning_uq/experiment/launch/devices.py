"""Resolves a config's devices and threads, and sets torch's deterministic mode."""

import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from loky import cpu_count
from torch.utils import deterministic

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.config.trainer import ALL_DEVICES
from lightning_uq.experiment.launch import cuda
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS

_log = logging.getLogger(__name__)


def gpu_count(config: Config) -> int:
    # Lightning's own `auto` would choose Apple's GPUs, which lack the float64 that metrics need.
    return 0 if config.trainer.accelerator == "cpu" else cuda.usable_gpus().count


def listed_gpus(config: Config) -> list[int] | None:
    devices = config.trainer.devices
    return [int(index) for index in devices[1:-1].split(",")] if "[" in devices else None


def device_count(config: Config) -> int:
    """Return the number of devices on each node."""
    if config.trainer.devices in ALL_DEVICES:
        return gpu_count(config) or 1
    return len(listed_gpus(config) or ()) or int(config.trainer.devices)


def rank_count(config: Config) -> int:
    return device_count(config) * config.trainer.num_nodes


def thread_count(config: Config) -> int:
    """Return the number of CPU threads for each device."""
    return config.launch.threads or max(1, cpu_count() // device_count(config))


def this_device(config: Config) -> torch.device:
    if gpu_count(config):
        return torch.device("cuda", ranks.current().local_rank)
    return torch.device("cpu")


def device_name(config: Config) -> str:
    if gpu_count(config):
        return torch.cuda.get_device_name(this_device(config))
    threads = thread_count(config)
    return f"{platform.machine()} CPU, {threads} {'threads' if threads > 1 else 'thread'}"


def check_machine(config: Config) -> None:
    accelerator, gpus = config.trainer.accelerator, gpu_count(config)
    problem = "" if accelerator == "cpu" else cuda.usable_gpus().problem
    if accelerator in ("gpu", "cuda") and not gpus:
        raise InputError(f"trainer.accelerator is {accelerator}, but {problem or cuda.why_none()}")
    listed = listed_gpus(config)
    if (listed and max(listed) >= gpus) or 0 < gpus < device_count(config):
        raise InputError(
            f"trainer.devices is {config.trainer.devices}, but there are {gpus} GPUs to choose from"
            + (f", as {problem}" if problem else "")
        )
    if problem:
        _warn_once(f"Using {f'only {gpus} of the GPUs' if gpus else 'the CPU'}, as {problem}")
    TASKS[config.task].check_runnable(config, torch.device("cuda" if gpus else "cpu"))


@cache
def _warn_once(message: str) -> None:
    _log.warning(message)


def gpu_sets(config: Config) -> list[dict[str, str]]:
    """Split the GPUs among trials, as a `CUDA_VISIBLE_DEVICES` for each. Empty on the CPU."""
    gpus, each = gpu_count(config), device_count(config)
    names = cuda.visible_names(gpus)
    usable = [names[index] for index in listed_gpus(config) or range(gpus)]
    starts = range(0, len(usable) - each + 1, each)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(usable[n : n + each])} for n in starts]


@contextmanager
def computing(config: Config) -> Iterator[None]:
    """Set torch up as the config asks, and put the caller's settings back afterwards."""
    threads, debug_mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    was_filling = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if gpu_count(config) and (problem := cuda.try_gpu(this_device(config).index)):
        raise InputError(problem)
    torch.set_num_threads(thread_count(config))
    # Without this variable, Lightning's DDP chooses a number of threads of its own.
    had_limit = "OMP_NUM_THREADS" in os.environ
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count(config)))
    torch.set_deterministic_debug_mode("warn" if config.trainer.deterministic else "default")
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        if not had_limit:
            del os.environ["OMP_NUM_THREADS"]
        torch.set_num_threads(threads)
        torch.set_deterministic_debug_mode(debug_mode)
        deterministic.fill_uninitialized_memory = was_filling  # type: ignore[attr-defined]
