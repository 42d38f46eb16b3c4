"""Train, test and compare methods: what the commands do, from Python."""

from lightning_uq.experiment.concluding import SweepError
from lightning_uq.experiment.config import load_config
from lightning_uq.experiment.dashboards import sync, workspace
from lightning_uq.experiment.evaluating import evaluate
from lightning_uq.experiment.fitting import fit
from lightning_uq.experiment.predicting import predict
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.studies.combining import combine
from lightning_uq.experiment.studies.dropout import duq
from lightning_uq.experiment.studies.recalibrating import calibrate
from lightning_uq.experiment.studies.shifts import scan
from lightning_uq.experiment.studies.unknowns import ood
from lightning_uq.experiment.sweeping import dry_run, sweep

__all__ = [
    "Run",
    "SweepError",
    "calibrate",
    "combine",
    "dry_run",
    "duq",
    "evaluate",
    "fit",
    "load_config",
    "ood",
    "predict",
    "scan",
    "sweep",
    "sync",
    "workspace",
]
