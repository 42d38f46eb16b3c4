"""The checks and bookkeeping that every metric shares."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_uq.errors import InputError
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.runtime.precision import without_cast

# Wide enough for half precision, and for probabilities printed to two decimals.
SUM_TOLERANCE = 0.03
_ROWS_AT_A_TIME = 2**18


@dataclass(frozen=True)
class ScoredItems:
    """Checked, labelled items, with float64 probabilities, and weights above 0."""

    probs: Tensor
    target: Tensor
    predicted: Tensor
    weight: Tensor

    @property
    def correct(self) -> Tensor:
        return self.predicted == self.target

    @property
    def confidence(self) -> Tensor:
        return self.probs.gather(1, self.predicted[:, None])[:, 0]


class ProbabilityMetric(Metric):
    """A metric of class probabilities whose state has a fixed size, in int64 and float64."""

    is_differentiable = False
    full_state_update = False

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if num_classes < 2:
            raise InputError(f"num_classes must be at least 2, not {num_classes}")
        self.num_classes = num_classes

    def _add_sum(self, name: str, *shape: int, dtype: torch.dtype = torch.float64) -> None:
        self._add_filled(name, torch.zeros((), dtype=dtype).expand(shape), "sum")

    def _add_filled(self, name: str, default: Tensor, reduce: Any) -> None:
        # torchmetrics keeps the default beside the state, where a broadcast value takes no room.
        self.add_state(name, default.new_zeros(()), dist_reduce_fx=reduce)
        self._defaults[name] = default
        setattr(self, name, default.clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        # torchmetrics ignores `half()`, but not the `to(dtype)` that Lightning's bf16-true calls.
        return super()._apply(partial(without_cast, fn), *args, **kwargs)

    def update(
        self,
        probs: Tensor,
        target: Tensor,
        predicted: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> None:
        """Add some items.

        Args:
            probs: `[items, classes]`. Always probabilities, never logits.
            target: `[items]`, the true classes. Items marked −1 are ignored.
            predicted: `[items]`, where the answer is not the most probable class, as in a vote.
            weight: `[items]`, how much each item counts. Only their ratios matter.
        """
        probs, target = torch.as_tensor(probs).detach(), torch.as_tensor(target)
        if probs.ndim != 2 or probs.shape[1] != self.num_classes:
            raise InputError(f"probs must be [items, {self.num_classes}], not {list(probs.shape)}")
        self._check_classes("target", target, len(probs), lowest=-1)
        if predicted is not None:
            predicted = torch.as_tensor(predicted)
            self._check_classes("predicted", predicted, len(probs), lowest=0)
        if weight is None:
            weight = torch.ones(len(probs), dtype=torch.float64, device=probs.device)
        else:
            weight = torch.tensor(checked_weights(weight, len(probs)), device=probs.device)
        labelled = ((target >= 0) & (weight > 0)).nonzero()[:, 0]
        _check_probabilities(probs, labelled)
        for rows in labelled.split(_ROWS_AT_A_TIME):
            chosen = probs.index_select(0, rows).double().clamp_(max=1)
            answer = chosen.argmax(dim=1) if predicted is None else predicted[rows].long()
            self._accumulate(ScoredItems(chosen, target[rows].long(), answer, weight[rows]))

    @abstractmethod
    def _accumulate(self, rows: ScoredItems) -> None: ...

    def _check_classes(self, name: str, classes: Tensor, items: int, lowest: int) -> None:
        if classes.shape != (items,) or (items and classes.is_floating_point()):
            raise InputError(
                f"{name} must be {items} integers, not {classes.dtype} of {list(classes.shape)}"
            )
        wrong = (classes.long() < lowest) | (classes.long() >= self.num_classes)
        if wrong.any():
            row = int(wrong.nonzero()[0])
            raise InputError(
                f"{name} is {int(classes[row])} in row {row}; "
                f"it must be from {lowest} to {self.num_classes - 1}"
            )


def _check_probabilities(probs: Tensor, rows: Tensor) -> None:
    valid = (probs.amin(dim=1) >= 0) & ((probs.sum(dim=1) - 1).abs() <= SUM_TOLERANCE)
    invalid = rows[~valid[rows]]
    if len(invalid):
        row = int(invalid[0])
        raise InputError(
            f"row {row} of probs is {probs[row].tolist()}, but probabilities are 0 or more and "
            "add up to 1. Apply softmax to logits first."
        )
