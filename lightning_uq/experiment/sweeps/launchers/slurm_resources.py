"""What each job of a sweep asks of Slurm, as parameters of submitit's `SlurmExecutor`."""

import os
from typing import Any

from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.launch import devices

_GB_PER_DEVICE, _GB_PER_LOADER_WORKER = 8, 2
_MAX_WARNING_SECONDS = 120
# Slurm looks at time limits every 30 s, so even the shortest warning leaves this long.
_MIN_SAVE_SECONDS = 20
_MEMORY_OPTIONS = ("mem", "mem_per_cpu", "mem_per_gpu")
_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")


def on_gpus(config: Config) -> bool:
    accelerator = config.trainer.accelerator
    return accelerator in ("gpu", "cuda") or (accelerator == "auto" and _names_gpus(config))


def save_seconds(config: Config) -> float:
    """Return how long a job may take to save after Slurm's warning, and still be requeued."""
    return max(_MIN_SAVE_SECONDS, 0.75 * _warning_seconds(config))


def is_memory_set(config: Config) -> bool:
    return bool(
        config.slurm.memory_gb
        or _options(config).keys() & _MEMORY_OPTIONS
        or os.environ.keys() & _MEMORY_VARIABLES
    )


def parameters(config: Config, *, is_trial: bool, default_memory: bool) -> dict[str, Any]:
    """Return those of a trial, or else of the job that writes the table.

    That job asks for one GPU if the trials use any, as a GPU partition may take no other jobs.
    """
    settings, options = config.slurm, _options(config)
    count, workers, cores = 1, 0, 1
    if is_trial:
        count, workers = devices.device_count(config), config.data.num_workers
        cores = settings.cores or count * (config.launch.threads + workers)
    memory = settings.memory_gb
    if default_memory and not is_memory_set(config):
        memory = count * (_GB_PER_DEVICE + workers * _GB_PER_LOADER_WORKER)
    resources = [options.pop("gres")] if "gres" in options else []
    if on_gpus(config) and not _names_gpus(config):
        resources.append(f"gpu:{count}")
    cores = options.get("cpus_per_task", cores)
    warning = f"USR2@{_warning_seconds(config)}"
    given = {
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.minutes,
        "nodes": config.trainer.num_nodes if is_trial else 1,
        "ntasks_per_node": 1,
        "cpus_per_task": cores,
        "mem": memory and f"{memory}G",
        "gres": ",".join(resources) or None,
        "setup": settings.setup,
        # Some releases of srun do not inherit the cores from sbatch.
        "srun_args": [f"--cpus-per-task={cores}", "--kill-on-bad-exit"],
        "array_parallelism": config.launch.parallel or None,
        "additional_parameters": {"requeue": True, "signal": warning} | options,
    }
    return {name: value for name, value in given.items() if value is not None}


def _warning_seconds(config: Config) -> int:
    return min(_MAX_WARNING_SECONDS, 5 * config.slurm.minutes)


def _options(config: Config) -> dict[str, Any]:
    """Return `slurm.options` under submitit's names, so that each replaces ours."""
    parts = [option.partition("=") for option in config.slurm.options or ()]
    return {name.replace("-", "_"): value or True for name, _, value in parts}


def _names_gpus(config: Config) -> bool:
    """Whether the user asks for GPUs in Slurm's own words, as in `gres=gpu:a100:2`."""
    options = _options(config)
    return (
        "gpu" in f"{options.get('gres')} {os.environ.get('SBATCH_GRES')}"
        or any(name.startswith("gpus") for name in options)
        or any(name.startswith("SBATCH_GPUS") for name in os.environ)
    )
