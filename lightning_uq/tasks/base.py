"""The base LightningModule of all tasks."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.errors import InputError
from lightning_uq.strategies.base import Strategy
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.module.inference import InferenceModule

DEPOSITED_ENERGY = "Deposited energy (MeV)"


class Task(InferenceModule):
    """A subclass supplies the data and the network. A strategy mixin adds the loss and prediction.

    A batch has the tensors `label` (−1 where unscored), `event`, `item` and `energy`, with one row
    for each item. An item is whatever gets a label, such as a particle or a voxel.

    Attributes:
        task: The value of the `task` setting.
        classes: The names of the classes.
        sections: Its own config sections, as dataclasses by name.
        reports_each_class: Whether its results include each class's recall and IoU.
        variable: What a batch's `energy` holds, as the label of an axis.
        defaults: Other defaults for any settings, by their dotted keys.
        architectures: By name, the settings of each network that the DUQ study compares.
    """

    sections: ClassVar[Mapping[str, type]] = {}
    variable: ClassVar[str] = DEPOSITED_ENERGY
    defaults: ClassVar[Mapping[str, Any]] = {}
    architectures: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def check_runnable(cls, config: TaskConfig, device: torch.device) -> None:
        """Raise an InputError if these settings cannot run on `device` of this machine."""

    @classmethod
    @abstractmethod
    def source(cls, config: TaskConfig, cache: Path) -> DataSource: ...

    @classmethod
    def left_out(cls, config: TaskConfig) -> list[int]:
        return [cls.classes.index(name) for name in config.data.leave_out or ()]

    def logits(self, network: nn.Module, batch: Any) -> Tensor:
        """Return one network's logits `[items, classes]`."""
        return network(batch.inputs.to(self.dtype))

    def repeated_logits(self, network: nn.Module, batch: Any, count: int) -> Iterator[Tensor]:
        """Yield the logits of `count` passes with dropout, perhaps sharing work between them."""
        return (self.logits(network, batch) for _ in range(count))

    def pass_logits(self, network: nn.Module, batch: Any, count: int) -> Iterator[Tensor]:
        """As `repeated_logits`, for thousands of passes, in blocks `[passes, items, classes]`."""
        return (logits[None] for logits in self.repeated_logits(network, batch, count))

    def last_layer(self, network: nn.Module) -> nn.Linear:
        """Return the linear layer that gives the logits."""
        for layer in reversed(list(network.modules())):
            if isinstance(layer, nn.Linear) and layer.out_features == len(self.classes):
                return layer
        raise InputError(f"{self.config.method} needs a network that ends in an nn.Linear")

    def features(self, network: nn.Module, batch: Any) -> Tensor:
        """Return the input of `last_layer`, as `[items, width]`."""
        calls: list[tuple[Tensor, Tensor]] = []
        layer = self.last_layer(network)
        with layer.register_forward_hook(lambda _, inputs, out: calls.append((inputs[0], out))):
            logits = self.logits(network, batch)
        found = [self.rows_of_items(each, batch) for each in calls[-1]] if calls else []
        if not found or found[1].shape != logits.shape or not found[1].allclose(logits, 0, 0, True):
            raise InputError(
                f"{self.config.method} reads the network's features, but the logits are not the "
                "output of its last nn.Linear. Define the task's `last_layer` and `features`."
            )
        return found[0]

    def novelty_features(self, network: nn.Module, batch: Any) -> Tensor:
        """Return the input of the last linear layer, or for a network without one, the logits."""
        try:
            return self.features(network, batch)
        except InputError:
            return self.logits(network, batch)

    def rows_of_items(self, values: Tensor, batch: Any) -> Tensor:
        """Return the rows that the last layer saw, in the order of the batch's items."""
        return values


@cache
def module_class(task: type[Task], strategy: type[Strategy]) -> type[Task]:
    """Return the class that `class Model(strategy, task): ...` would define."""

    def reduce(module: Task) -> tuple[Any, ...]:
        # The class has no name in any module, so pickle must make it again.
        return _empty_module, (task, strategy), module.__getstate__()

    name = f"{strategy.__name__}{task.__name__}"
    return type(name, (strategy, task), {"__reduce__": reduce, "__module__": __name__})


def _empty_module(task: type[Task], strategy: type[Strategy]) -> Task:
    return object.__new__(module_class(task, strategy))
