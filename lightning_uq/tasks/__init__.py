"""The tasks, each a LightningModule that lacks only a strategy, and the way to add one."""

from lightning_uq.data.loading.array_dataset import Items
from lightning_uq.tasks.arrays import ArrayTask
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.events import EventTask
from lightning_uq.tasks.images import Segmentation, SingleParticle
from lightning_uq.tasks.mpv import MultiParticle
from lightning_uq.tasks.registry import TASKS, register_task

for _task in (MultiParticle, SingleParticle, Segmentation):
    register_task(_task)

__all__ = [
    "TASKS",
    "ArrayTask",
    "EventTask",
    "Items",
    "MultiParticle",
    "Segmentation",
    "SingleParticle",
    "Task",
    "register_task",
]
