"""Train, test and compare methods: what the commands do, from Python."""

from lightning_uq.experiment.concluding import SweepError
from lightning_uq.experiment.config import load_config
from lightning_uq.experiment.dashboards import sync, workspace
from lightning_uq.experiment.evaluating import evaluate
from lightning_uq.experiment.fitting import fit
from lightning_uq.experiment.predicting import predict
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.sweeping import dry_run, sweep

__all__ = [
    "Run",
    "SweepError",
    "dry_run",
    "evaluate",
    "fit",
    "load_config",
    "predict",
    "sweep",
    "sync",
    "workspace",
]
