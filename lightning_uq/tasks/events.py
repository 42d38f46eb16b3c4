"""What the tasks on LArTPC events share."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from lightning_uq.data.inputs.converter import Converter
from lightning_uq.data.loading.dataset import Collate
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.config import TaskConfig


class EventTask(Task):
    """`sample` is the kind of bundled sample that it runs on by default."""

    sample: ClassVar[str]

    @classmethod
    @abstractmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        """What turns an event into arrays, and what turns those into a batch."""

    @classmethod
    def source(cls, config: TaskConfig, cache: Path) -> EventSource:
        return EventSource(
            *cls.build_inputs(config),
            left_out=cls.left_out(config),
            products=config.data.products,
            sample=cls.sample,
            cache=cache,
            workers=config.data.cache_workers,
        )
