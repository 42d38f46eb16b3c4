"""The pieces of work that a launcher hands out."""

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
        title: What it is, for the user.
        config: The run's settings.
        folder: What exists once it is done.
        member: The network to train, or None for the whole run.
        trains: The network that it trains, if any.
        needs: The networks that others must have trained first.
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
        raise InputError("the data has changed since the sweep began")
    lost = [
        str(n.member) for n in trial.networks if n.folder in job.needs and not n.folder.exists()
    ]
    if lost := ranks.broadcast(lost):
        raise TrialError(f"it needs a network that failed ({'; '.join(lost)})")
    if job.member is None:
        trial.run()
    else:
        trial.networks[job.member].train_if_missing(lambda epoch: None)


def reason_for(error: BaseException) -> str:
    """One line on why a job failed."""
    is_explained = isinstance(error, InputError | TrialError | OSError)
    words = " ".join(str(error).split())[:300].rstrip(".")
    return words if is_explained else f"{type(error).__name__}: {words}"
