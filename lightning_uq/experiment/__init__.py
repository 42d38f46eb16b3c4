"""Train, test and compare methods: what the commands do, from Python."""

from lightning_uq.experiment.checking.check import check
from lightning_uq.experiment.config.loader import load_config
from lightning_uq.experiment.evaluation.models import load_run
from lightning_uq.experiment.predicting.predict import predict
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.selection.pseudo_experiments import pseudo_experiments
from lightning_uq.experiment.selection.select import select
from lightning_uq.experiment.studies.calibrate import calibrate
from lightning_uq.experiment.studies.combine import combine
from lightning_uq.experiment.studies.duq import duq
from lightning_uq.experiment.studies.evaluate import evaluate
from lightning_uq.experiment.studies.ood import ood
from lightning_uq.experiment.studies.scan import scan
from lightning_uq.experiment.sweeps.outcome import SweepError
from lightning_uq.experiment.sweeps.sweep import dry_run, sweep
from lightning_uq.experiment.sweeps.workspace import workspace
from lightning_uq.experiment.tracking.sync import sync
from lightning_uq.experiment.trial import fit

__all__ = [
    "Run",
    "SweepError",
    "calibrate",
    "check",
    "combine",
    "dry_run",
    "duq",
    "evaluate",
    "fit",
    "load_config",
    "load_run",
    "ood",
    "predict",
    "pseudo_experiments",
    "scan",
    "select",
    "sweep",
    "sync",
    "workspace",
]
