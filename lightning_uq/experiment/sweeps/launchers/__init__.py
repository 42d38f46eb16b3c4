"""Where a sweep's jobs run. A launcher can `check` a grid, and `launch` a plan."""

from types import ModuleType

from lightning_uq.experiment.sweeps.launchers import agents, local, slurm

LAUNCHERS: dict[str, ModuleType] = {"local": local, "slurm": slurm, "wandb": agents}
