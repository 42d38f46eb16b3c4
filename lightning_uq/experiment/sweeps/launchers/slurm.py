"""Runs a sweep on Slurm: an array of trainings, then one of tests, then the table."""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import submitit

from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.config.trainer import ALL_DEVICES
from lightning_uq.experiment.launch import devices
from lightning_uq.experiment.launch.rank_group import RankGroup
from lightning_uq.experiment.sweeps.grid import Grid
from lightning_uq.experiment.sweeps.jobs import Job, reason_for, run_job
from lightning_uq.experiment.sweeps.outcome import conclude
from lightning_uq.experiment.sweeps.plan import Failures, Plan
from lightning_uq.runtime import logs
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.runtime.progress import progress

# Slurm's default MaxArraySize is 1,001.
_MAX_ARRAY_SIZE = 1000
_MAX_TIMEOUTS = 100
_MAX_POLL_SECONDS = 30
# Where the cluster is, and the user's defaults, such as SBATCH_ACCOUNT.
_SITE_VARIABLES = ("SLURM_CONF", "SLURM_ACCOUNT", "SBATCH_")

_log = logging.getLogger(__name__)


def check(grid: Grid) -> None:
    config = grid.configs[0]
    if not shutil.which("sbatch"):
        raise InputError("--launcher slurm needs Slurm's sbatch, which is not on the PATH")
    if config.trainer.devices in ALL_DEVICES or devices.listed_gpus(config):
        raise InputError("Slurm chooses the GPUs, so trainer.devices must be a count")
    if not config.launch.threads:
        raise InputError("Slurm must be asked for a number of cores, so set launch.threads above 0")


def launch(plan: Plan) -> Failures | None:
    (plan.output / "slurm").mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=plan.output / "slurm"))
    jobs, config = plan.jobs(), plan.config
    stages = {
        "train": [_Task(_run, job, folder) for job in jobs if job.trains],
        "test": [_Task(_run, job, folder) for job in jobs if not job.trains],
        "table": [_Task(_conclude, plan.grid, folder)],
    }
    submitted: list[str] = []
    try:
        for stage, tasks in stages.items():
            executor = _executor(config, folder, stage, after=submitted)
            for first in range(0, len(tasks), _MAX_ARRAY_SIZE):
                submitted.append(_submit(executor, tasks[first : first + _MAX_ARRAY_SIZE]))
        where = "GPUs" if _on_gpus(config) else "CPUs (trainer.accelerator=gpu asks for GPUs)"
        _log.info(f"Submitted Slurm jobs {', '.join(submitted)}, on {where}. Logs: {folder}")
        if not config.slurm.wait:
            return None
        _wait(submitted, total=len(jobs) + 1)
    except BaseException:
        if submitted:
            subprocess.run(["scancel", *submitted], check=False)
        raise
    reason = f"Slurm ended it before it finished. See the logs in {folder}"
    return {job.folder.name: reason for job in jobs} | _failures(folder)


class _Task(submitit.helpers.Checkpointable):
    """A function call that submitit requeues on pre-emption or at the time limit."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self) -> None:
        with logs.log_to_stderr(logging.INFO):
            self._function(*self._arguments)


def _run(job: Job, folder: Path) -> None:
    _log.info(job.title)
    record = folder / "failed" / f"{job.folder.name}.json"
    record.unlink(missing_ok=True)
    try:
        devices.check_machine(job.config)
        # Always in other processes, so that this one is free to answer Slurm's signals.
        with RankGroup(job.config, {}) as group:
            group.run(run_job, job.config, job)
    except Exception as error:
        with suppress(OSError):
            write_json(record, reason_for(error))
        raise


def _conclude(grid: Grid, folder: Path) -> None:
    print(conclude(Plan(grid), _failures(folder)))


def _failures(folder: Path) -> dict[str, str]:
    return {path.stem: read_json(path) for path in folder.glob("failed/*.json")}


def _on_gpus(config: Config) -> bool:
    return config.trainer.accelerator in ("gpu", "cuda")


def _executor(config: Config, folder: Path, stage: str, after: Sequence[str]) -> Any:
    settings, count = config.slurm, devices.device_count(config)
    options = [option.partition("=") for option in settings.options or ()]
    parameters: dict[str, Any] = {
        "job_name": f"lightning_uq-{stage}",
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.minutes,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
        "setup": settings.setup,
        # `afterany`, since a failed trial must not hold up the rest.
        "dependency": f"afterany:{':'.join(after)}" if after else None,
        "array_parallelism": config.launch.parallel or None,
        "additional_parameters": {"requeue": True} | {k: v or True for k, _, v in options},
    }
    if stage != "table":
        cores = count * (config.launch.threads + config.data.num_workers)
        parameters |= {
            "nodes": config.trainer.num_nodes,
            "ntasks_per_node": 1,
            "cpus_per_task": cores,
            # Some releases of srun do not inherit this from sbatch.
            "srun_args": [f"--cpus-per-task={cores}", "--kill-on-bad-exit"],
            "gres": f"gpu:{count}" if _on_gpus(config) else None,
        }
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(**{k: v for k, v in parameters.items() if v is not None})
    return executor


def _submit(executor: Any, tasks: Sequence[_Task]) -> str:
    site = {name: value for name, value in os.environ.items() if name.startswith(_SITE_VARIABLES)}
    try:
        # Submitted from inside another job, these would inherit its Slurm variables.
        with submitit.helpers.clean_env():
            os.environ.update(site)
            return executor.submit_array(tasks)[0].job_id.partition("_")[0]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error


def _wait(submitted: Sequence[str], total: int) -> None:
    """Wait for the jobs by polling squeue, which unlike sacct needs no accounting database."""
    command = ["squeue", "--noheader", "--array", "--format=%F", f"--user={os.getuid()}"]
    left, pause = total, 1.0
    with progress(label="Slurm", unit="job", total=total) as bar:
        while left:
            time.sleep(pause)
            pause = min(1.1 * pause, _MAX_POLL_SECONDS)
            squeue = subprocess.run(command, capture_output=True, text=True, check=False)
            # A busy controller sometimes does not answer.
            if not squeue.returncode:
                left = sum(job in submitted for job in squeue.stdout.split())
                bar.update(total - left - bar.n)
