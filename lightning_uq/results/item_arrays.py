"""Predictions and labels as NumPy arrays, which is the input of every summary."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import entr

from lightning_uq.metrics.functional import negative_log_likelihoods


@dataclass(frozen=True)
class ItemArrays:
    """One row for each item. A column that the source lacks is None.

    Attributes:
        event: A number that the items of one event share.
        earlier: For some n, the probabilities and answers from only the first n members or passes.
        weight: How much each item counts. None is the same as all 1.
    """

    probs: np.ndarray
    label: np.ndarray
    predicted: np.ndarray
    event: np.ndarray
    aleatoric: np.ndarray | None = None
    epistemic: np.ndarray | None = None
    energy: np.ndarray | None = None
    earlier: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.label)

    @cached_property
    def weights(self) -> np.ndarray:
        """`weight`, or ones if there is none."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @cached_property
    def is_right(self) -> np.ndarray:
        return self.predicted == self.label

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probs[np.arange(len(self)), self.predicted].clip(max=1)

    @cached_property
    def entropy(self) -> np.ndarray:
        return entr(self.probs.clip(max=1)).sum(axis=1).clip(0, np.log(self.probs.shape[1]))

    @cached_property
    def nll(self) -> np.ndarray:
        return negative_log_likelihoods(*map(torch.tensor, (self.probs, self.label))).numpy()

    def labelled(self) -> Self:
        """The items that count: those with a label, and a weight above 0."""
        return self.where((self.label >= 0) & (self.weights > 0))

    def where(self, kept: np.ndarray) -> Self:
        earlier = {count: (p[kept], answer[kept]) for count, (p, answer) in self.earlier.items()}
        columns = {name: values[kept] for name, values in self._columns().items()}
        return type(self)(**columns, earlier=earlier)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the parts, leaving out `earlier`."""
        columns = [part._columns() for part in parts]
        joined = {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}
        return cls(**joined, earlier={})

    def _columns(self) -> dict[str, np.ndarray]:
        values = {each.name: getattr(self, each.name) for each in fields(self)} | {
            "weight": self.weights
        }
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
