"""The base of the tasks on LArTPC events."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lightning_uq.data.event import Event, image_digest
from lightning_uq.data.inputs.converter import (
    Converter,
    concat_stats,
    convert_event,
    warn_if_unlike,
)
from lightning_uq.data.inputs.metadata import MetadataCollator
from lightning_uq.data.inputs.relabelling import LeaveOutClasses
from lightning_uq.data.inputs.user_converter import UserConverter, collate_items
from lightning_uq.data.loading.array_dataset import Items
from lightning_uq.data.loading.dataset import Collate
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.detector.repeats import Repeater
from lightning_uq.detector.transforms import DetectorTransform
from lightning_uq.errors import InputError
from lightning_uq.prediction import BatchPrediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.progress import progress
from lightning_uq.runtime.settings import settings_at
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.event_display import event_figure
from lightning_uq.tasks.registry import TASKS

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class EventTask(Task):
    """A task on `Event`s. Set `task` and `classes`, and define `convert` and `build_network`.

    The network takes the inputs of a batch of items, and returns logits `[items, classes]`.

    Attributes:
        sample: The bundled events that it runs on with no `data.path`: `multi` or `single`.
        training_profile: A finished run's summary of its inputs, which new events are held against.
    """

    sample: ClassVar[str] = "multi"
    training_profile: Mapping[str, Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        owner = next(base for base in cls.__mro__ if "build_inputs" in vars(base))
        if "convert" in vars(cls) and owner is not EventTask:
            raise InputError(
                f"{cls.__name__} has the inputs of {owner.__name__}, so its `convert` would not be "
                "called. Subclass EventTask for inputs of your own."
            )

    @classmethod
    def convert(cls, event: Event, config: TaskConfig) -> Items:
        """Return the inputs of one event's items, and their labels if the event has any."""
        raise InputError(f"the task {cls.task} must define `convert`, from an Event to its Items")

    @classmethod
    def voxel_items(cls, event: Event, config: TaskConfig) -> np.ndarray | None:
        """Return each voxel's row in the event's `Items`, or −1, for the event displays."""
        return None

    @classmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        """Return what turns an event into arrays, and what turns those into a batch."""
        task = TASKS[config.task]
        settings = settings_at(config, [name for name in task.sections if name != "model"])
        identity = [task.task, TASKS.code_digest(task), settings]
        return UserConverter(_TaskByName(task.task), config, identity), collate_items

    @classmethod
    def source(cls, config: TaskConfig, cache: Path) -> EventSource:
        # Other processes cannot import the `convert` of a notebook.
        has_file = hasattr(inspect.getmodule(cls), "__file__")
        converter, collate = cls.build_inputs(config)
        return EventSource(
            converter,
            MetadataCollator(collate),
            left_out=cls.left_out(config),
            products=config.data.products,
            sample=cls.sample,
            cache=cache,
            workers=config.data.cache_workers if has_file else 1,
            detector=DetectorTransform.of(config.detector),
        )

    def collate(self, events: Sequence[Event]) -> Any:
        """Batch events, as the `collate_fn` of a DataLoader. `event` holds their hashes."""
        return self._batch(events, map(image_digest, events), [])

    def as_batch(self, data: Any) -> Any:
        """Also take an Event, or a list of them."""
        events = [data] if isinstance(data, Event) else data
        if isinstance(events, list | tuple) and all(isinstance(each, Event) for each in events):
            return self.collate(events)
        return super().as_batch(data)

    def predict_events(self, events: Event | Iterable[Event]) -> BatchPrediction:
        """Return `forward`'s prediction for any number of events, labelled or not, on the CPU.

        Its `event` column counts through `events`. The run's detector response is applied to each
        event that has not been through a detector yet.
        """
        events = [events] if isinstance(events, Event) else events
        size = self.config.data.test_batch_size or self.config.data.batch_size
        remaining = iter(progress(events, label="predicting", unit="event"))
        parts = [BatchPrediction.empty(self.classes)]
        stats: list[np.ndarray] = []
        with ranks.alone():
            while chunk := list(islice(remaining, size)):
                batch_idx = len(parts) - 1
                batch = self._batch(chunk, count(batch_idx * size), stats)
                parts.append(self.predict_step(batch, batch_idx).cpu())
        if self.training_profile:
            properties = self.build_inputs(self.config)[0].input_properties
            by_name: Any = {"these events": concat_stats(stats)}
            warn_if_unlike(self.training_profile, by_name, properties)
        return BatchPrediction.concat(parts)

    def draw_event(self, event: Event, colour: str = "predicted") -> "Figure":
        """Draw an event in 3D with plotly, coloured by `predicted`, `label` or `entropy`.

        The voxels of wrong answers are larger.
        """
        detector = DetectorTransform.of(self.config.detector)
        measured = detector(event) if detector else event
        voxel_items = self.build_inputs(self.config)[0].voxel_items(measured)
        return event_figure(measured, voxel_items, self.predict_events(event), colour)

    def _check_class(self) -> None:
        super()._check_class()
        own, registered = (
            inspect.getattr_static(cls, "convert", None)
            for cls in (type(self), TASKS[self.config.task])
        )
        if own is not registered:
            raise InputError(
                f"the DataModule would not use the `convert` of {type(self).__name__}. Put it in "
                "a task with a name of its own, register that, and load the config of that name."
            )

    def _batch(self, events: Sequence[Event], ids: Iterable[int], stats: list[np.ndarray]) -> Any:
        converter, collate = self.build_inputs(self.config)
        if left_out := self.left_out(self.config):
            converter = LeaveOutClasses(converter, left_out)
        detector, draws = DetectorTransform.of(self.config.detector), self.config.detector.draws
        read, kept, sources = [], [], []
        for event, number in zip(events, ids, strict=False):
            if not isinstance(event, Event):
                raise InputError(
                    f"this takes Events, as `open_events` gives them, not a {type(event).__name__}"
                )
            arrays, row = convert_event(converter, event, Counter(), detector)
            stats.append(row)
            if len(arrays["label"]):
                read.append(arrays)
                kept.append(number)
                sources.append(event)
        if read and detector and draws:
            repeater = Repeater(converter, MetadataCollator(collate), detector, draws)
            return repeater(sources, read, kept)
        return MetadataCollator(collate)(read, kept, None) if read else None


class _TaskByName:
    """Stands for a registered task, since other processes cannot unpickle a user's class."""

    def __init__(self, name: str) -> None:
        self.task = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(TASKS[self.task], attribute)
