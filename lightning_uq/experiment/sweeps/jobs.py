"""The jobs of a sweep, each of which a launcher runs on one group of devices."""

from dataclasses import dataclass
from pathlib import Path

from lightning_uq.errors import InputError, TrialError
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.trial import Trial
from lightning_uq.runtime import ranks


@dataclass(frozen=True)
class Job:
    """A run, or one network of an ensemble.

    Attributes:
        title: Its name in log messages.
        config: The run's settings.
        folder: The folder that it creates.
        member: The network to train, or None for the whole run.
        trains: The network that it trains, if any.
        needs: The networks that other jobs must have trained first.
    """

    title: str
    config: Config
    folder: Path
    member: int | None = None
    trains: Path | None = None
    needs: tuple[Path, ...] = ()


def run_job(config: Config, job: Job) -> None:
    trial = Trial(config, build_data(config))
    if job.folder not in (trial.folder, *(network.folder for network in trial.networks)):
        raise InputError("the data or your code has changed since the sweep began")
    missing = [
        str(n.member) for n in trial.networks if n.folder in job.needs and not n.folder.exists()
    ]
    if missing := ranks.broadcast(missing):
        raise TrialError(f"it needs a network that failed ({'; '.join(missing)})")
    if job.member is None:
        trial.run()
    else:
        trial.networks[job.member].train_if_missing(lambda epoch: None)


def reason_for(error: BaseException) -> str:
    """Return a one-line description of the error that failed a job."""
    is_explained = isinstance(error, InputError | TrialError | OSError)
    message = " ".join(str(error).split())[:300].rstrip(".")
    return message if is_explained else f"{type(error).__name__}: {message}"
