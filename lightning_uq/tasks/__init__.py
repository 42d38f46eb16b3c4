"""The tasks, each a LightningModule that lacks only a strategy, and the way to add one."""

from lightning_uq.data.loading.array_dataset import Items
from lightning_uq.tasks.arrays import ArrayTask
from lightning_uq.tasks.registry import TASKS as TASKS
from lightning_uq.tasks.registry import register_task

__all__ = ["ArrayTask", "Items", "register_task"]
