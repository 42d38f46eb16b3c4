"""The tasks, each a LightningModule that lacks only a strategy."""

from lightning_uq.tasks.base import Task
from lightning_uq.tasks.images import Segmentation, SingleParticle
from lightning_uq.tasks.mpv import MultiParticle

__all__: list[str] = []

TASKS: dict[str, type[Task]] = {
    task.task: task for task in (MultiParticle, SingleParticle, Segmentation)
}
