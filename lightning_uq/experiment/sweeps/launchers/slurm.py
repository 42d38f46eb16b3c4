"""Runs a sweep on Slurm: an array of trainings, then one of tests, then the table."""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import submitit

from lightning_uq.errors import InputError, TrialError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.config.trainer import ALL_DEVICES
from lightning_uq.experiment.launch import devices
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.sweeps.grid import Grid
from lightning_uq.experiment.sweeps.jobs import Job, reason_for, run_job
from lightning_uq.experiment.sweeps.launchers import slurm_resources as resources
from lightning_uq.experiment.sweeps.outcome import SweepError, conclude
from lightning_uq.experiment.sweeps.plan import Failures, Plan
from lightning_uq.runtime.processes import thread_limits
from lightning_uq.runtime.processes.slurm_job import SlurmJob, failures
from lightning_uq.runtime.progress import progress

# Slurm's default MaxArraySize is 1,001.
_MAX_ARRAY_SIZE = 1000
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
    submitter = _Submitter(config, folder)
    try:
        submitter.submit("train", {j.folder.name: partial(_run, j) for j in jobs if j.trains})
        submitter.submit("test", {j.folder.name: partial(_run, j) for j in jobs if not j.trains})
        trials = list(submitter.ids)
        try:
            submitter.submit("table", {"table": partial(_conclude, plan.grid, folder)})
        except InputError as error:
            writer = "This command writes" if config.slurm.wait else "The same command will write"
            _log.warning(f"{error}. {writer} the table, once the trials have ended.")
        where = "CPUs (trainer.accelerator=gpu asks for GPUs)"
        where = "GPUs" if resources.on_gpus(config) else where
        _log.info(f"Submitted Slurm jobs {', '.join(submitter.ids)}, on {where}. Logs: {folder}")
        if not config.slurm.wait:
            return None
        _wait(trials, total=len(jobs))
        if table := submitter.ids[len(trials) :]:
            # This process writes the table too, so that job need not wait for its turn.
            subprocess.run(["scancel", "--quiet", "--state=PENDING", *table], check=False)
            _wait(table, total=1)
    except BaseException:
        if submitter.ids:
            subprocess.run(["scancel", *submitter.ids], check=False)
        raise
    reason = f"Slurm ended it before it finished. See the logs in {folder}"
    return {job.folder.name: reason for job in jobs} | failures(folder)


class _Submitter:
    """Submits a sweep's stages, each to start when those before it have ended."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._default_memory = not resources.is_memory_set(config)
        self.ids: list[str] = []

    def submit(self, stage: str, calls: Mapping[str, Callable[[], None]]) -> None:
        config, env = self._config, thread_limits(self._config.launch.threads)
        if not resources.on_gpus(config):
            # Not every cluster hides the GPUs of other jobs.
            env["CUDA_VISIBLE_DEVICES"] = ""
        seconds = resources.save_seconds(config)
        jobs = [
            SlurmJob(partial(_explaining_errors, call), name, self._folder, env, seconds)
            for name, call in calls.items()
        ]
        after = list(self.ids)
        for first in range(0, len(jobs), _MAX_ARRAY_SIZE):
            self.ids.append(self._submit_array(stage, jobs[first : first + _MAX_ARRAY_SIZE], after))

    def _submit_array(self, stage: str, jobs: Sequence[SlurmJob], after: Sequence[str]) -> str:
        parameters = resources.parameters(
            self._config, is_trial=stage != "table", default_memory=self._default_memory
        )
        if after:
            # `afterany`, since a failed trial must not hold up the rest.
            parameters["dependency"] = f"afterany:{':'.join(after)}"
        executor = submitit.SlurmExecutor(self._folder)
        executor.update_parameters(job_name=f"lightning_uq-{stage}", **parameters)
        try:
            return _sbatch(executor, jobs)
        except submitit.core.utils.FailedJobError as error:
            refusal = " ".join(str(error).split()).rstrip(".")
            if not (self._default_memory and "mem" in refusal.lower()):
                what = "table's job" if stage == "table" else "jobs"
                raise InputError(f"Slurm refused the {what}: {refusal}") from error
        _log.warning(
            f"Slurm refused {parameters['mem']}B for each node, so the jobs take the partition's "
            "default. slurm.memory_gb sets another amount."
        )
        self._default_memory = False
        return self._submit_array(stage, jobs, after)


def _sbatch(executor: Any, jobs: Sequence[SlurmJob]) -> str:
    site = {name: value for name, value in os.environ.items() if name.startswith(_SITE_VARIABLES)}
    # Submitted from inside another job, these would inherit its Slurm variables.
    with submitit.helpers.clean_env():
        os.environ.update(site)
        return executor.submit_array(jobs)[0].job_id.partition("_")[0]


def _explaining_errors(call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:  # whatever it is, the table gives it as the reason
        if not isinstance(error, InputError | TrialError):
            _log.exception("the job failed")
        raise TrialError(reason_for(error)) from error


def _run(job: Job) -> None:
    _log.info(job.title)
    devices.check_machine(job.config)
    on_devices(job.config, run_job, job)


def _conclude(grid: Grid, folder: Path) -> None:
    try:
        _log.info(conclude(Plan(grid), failures(folder)))
    except SweepError as error:
        # With `slurm.wait=false`, only this log says which runs failed, and why.
        _log.info(error.table)
        raise


def _wait(submitted: Sequence[str], total: int) -> None:
    """Wait for the jobs by polling squeue, which unlike sacct needs no accounting database."""
    # Without --all, it leaves out the jobs in hidden partitions.
    command = ["squeue", "--all", "--noheader", "--array", "--format=%F", f"--user={os.getuid()}"]
    # A user's default filters, such as SQUEUE_PARTITION, would hide jobs too.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    left, pause = total, 1.0
    with progress(label="Slurm", unit="job", total=total) as bar:
        while left:
            time.sleep(pause)
            pause = min(1.1 * pause, _MAX_POLL_SECONDS)
            squeue = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
            # A busy controller sometimes does not answer.
            if not squeue.returncode:
                left = sum(job in submitted for job in squeue.stdout.split())
                bar.update(total - left - bar.n)
