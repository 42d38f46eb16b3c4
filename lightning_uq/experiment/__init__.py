"""Train, test and compare methods: what the commands do, from Python."""

from lightning_uq.experiment.config import load_config
from lightning_uq.experiment.evaluating import evaluate
from lightning_uq.experiment.fitting import fit
from lightning_uq.experiment.runs import Run
from lightning_uq.experiment.sweeping import sweep

__all__ = ["Run", "evaluate", "fit", "load_config", "sweep"]
