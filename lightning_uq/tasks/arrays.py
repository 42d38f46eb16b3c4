"""The base of a user's own task, whose items are rows of an array."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lightning_uq.data.event import UNKNOWN
from lightning_uq.data.loading.array_dataset import (
    ArrayBatch,
    ArraySource,
    Items,
    checked_columns,
    row_hashes,
)
from lightning_uq.errors import InputError
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.registry import TASKS

# Few enough input values for the layers' outputs to stay in the processor's cache.
_VALUES_AT_A_TIME = 2**15


class ArrayTask(Task):
    """Subclass it, set `task` and `classes`, and define `read` and `build_network`.

    The network takes a batch of inputs and returns logits `[items, classes]`.

    Attributes:
        pattern: What its data files are called, where `data.path` names a folder.
        example_name: What `example` gives, for every table and report to say.
    """

    variable: ClassVar[str] = ""
    pattern: ClassVar[str] = "*"
    example_name: ClassVar[str] = "the task's example"

    @classmethod
    @abstractmethod
    def read(cls, path: Path, config: TaskConfig) -> Items:
        """All of one file. Raise an InputError for a fault of the user's."""

    @classmethod
    def example(cls, config: TaskConfig) -> Items:
        """The data to use when `data.path` is unset."""
        raise InputError(f"the task {cls.task} has no example data. Set data.path.")

    @classmethod
    def rotate(cls, inputs: np.ndarray, degrees: float) -> np.ndarray:
        """Inputs `[items, …]`, turned, for `shift.rotation_deg`."""
        raise InputError(f"the task {cls.task} cannot be rotated, since it defines no `rotate`")

    @classmethod
    def source(cls, config: TaskConfig, cache: Path) -> ArraySource:
        return ArraySource(
            lambda path: cls.read(path, config) if path else cls.example(config),
            partial(_rotate, cls.task),
            len(cls.classes),
            cls.left_out(config),
            cls.pattern,
            cls.example_name,
        )

    def as_batch(self, data: Any) -> Any:
        """Also take a tensor of inputs, or the `(inputs, label)` of a plain DataLoader."""
        parts = [data] if isinstance(data, Tensor | np.ndarray) else data
        if not (isinstance(parts, list | tuple) and 1 <= len(parts) <= 2):
            return super().as_batch(data)
        tensors = [torch.as_tensor(each).detach().cpu() for each in parts]
        arrays: Any = [each.numpy() for each in (tensors[0].float(), *tensors[1:])]
        inputs, label, variable = checked_columns(Items(*arrays), len(self.classes))
        label[np.isin(label, self.left_out(self.config))] = UNKNOWN
        # A row's number is unknown here, so its content tells it from the others.
        event = np.abs(row_hashes(inputs) >> 1)
        return ArrayBatch.of_arrays(inputs, label, event, 0 * event, variable)

    def logits(self, network: nn.Module, batch: ArrayBatch) -> Tensor:
        return self._checked(network, batch.inputs)

    def pass_logits(self, network: nn.Module, batch: ArrayBatch, count: int) -> Iterator[Tensor]:
        if type(self).logits is not ArrayTask.logits:
            yield from super().pass_logits(network, batch, count)
            return
        step = max(1, _VALUES_AT_A_TIME // batch.inputs.numel())
        for first in range(0, count, step):
            copies = batch.inputs.expand(min(step, count - first), *batch.inputs.shape)
            yield self._checked(network, copies.flatten(0, 1)).unflatten(0, copies.shape[:2])

    def _checked(self, network: nn.Module, inputs: Tensor) -> Tensor:
        logits, wanted = network(inputs.to(self.dtype)), [len(inputs), len(self.classes)]
        if list(logits.shape) != wanted:
            raise InputError(f"the network must give logits {wanted}, not {list(logits.shape)}")
        return logits


def _rotate(task: str, inputs: np.ndarray, degrees: float) -> np.ndarray:
    # By name, since another process cannot unpickle a class of the user's script.
    return TASKS[task].rotate(inputs, degrees)  # type: ignore[attr-defined]
