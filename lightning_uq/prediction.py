"""What every method says about some items, and the file that keeps it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import h5py
import numpy as np
import torch
from torch import Tensor

from lightning_uq.files import atomic

__all__ = ["Prediction"]

_FORMAT = "lightning_uq.predictions"
_VERSION = 1
_CHUNK_ROWS = 4096
_MOST_KEPT_VALUES = 2**22


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """Class probabilities and their uncertainty, one row per item. Entropies are in nats.

    Attributes:
        probs: `[items, classes]`, the mean probabilities.
        predicted: The class given as the answer.
        entropy: The entropy of `probs`.
        aleatoric: The mean entropy of one member, pass or Dirichlet draw.
        epistemic: The rest of the entropy, which comes from their disagreement.
        samples: `[members or passes, items, classes]`, for the methods that have them, if small.
    """

    probs: Tensor
    predicted: Tensor
    entropy: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    samples: Tensor | None = None

    @classmethod
    def from_probs(cls, probs: Tensor) -> Self:
        """One distribution for each item, so all its entropy counts as aleatoric."""
        return cls._build(probs, _entropy(probs), probs.argmax(dim=1))

    @classmethod
    def from_samples(cls, samples: Iterable[Tensor], *, vote: bool = False) -> Self:
        """The mean of samples `[items, classes]`, summed as they come.

        They are also kept, unless together they pass 2²² values, so memory does not grow with
        their number. With `vote`, the answer is the class that most samples favour, and the mean
        breaks ties.
        """
        kept: list[Tensor] = []
        count, total, entropies, votes = 0, *torch.zeros(3)
        for count, sample in enumerate(samples, start=1):
            total, entropies = total + sample, entropies + _entropy(sample)
            if vote:
                votes = votes + torch.nn.functional.one_hot(sample.argmax(dim=1), sample.shape[1])
            if count * sample.numel() <= _MOST_KEPT_VALUES:
                kept.append(sample)
        probs = score = total / count
        if vote:
            score = probs.masked_fill(votes < votes.amax(dim=1, keepdim=True), -1)
        stacked = torch.stack(kept) if len(kept) == count else None
        return cls._build(probs, entropies / count, score.argmax(dim=1), stacked)

    @classmethod
    def from_dirichlet(cls, alpha: Tensor) -> Self:
        """The mean of Dirichlet distributions with concentrations `[items, classes]`."""
        strength = alpha.sum(dim=1, keepdim=True)
        probs = alpha / strength
        aleatoric = (probs * (torch.digamma(strength + 1) - torch.digamma(alpha + 1))).sum(dim=1)
        return cls._build(probs, aleatoric, probs.argmax(dim=1))

    @classmethod
    def _build(
        cls, probs: Tensor, aleatoric: Tensor, predicted: Tensor, samples: Tensor | None = None
    ) -> Self:
        entropy = _entropy(probs)
        return cls(
            probs=probs,
            predicted=predicted,
            entropy=entropy,
            aleatoric=aleatoric,
            epistemic=(entropy - aleatoric).clamp(min=0),
            samples=samples,
        )


def _entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(dim=-1)


class PredictionWriter:
    """Appends rows to an open predictions file. docs/formats.md gives the layout."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file

    def append(self, prediction: Prediction, **identity: np.ndarray) -> None:
        """Add the rows of `prediction`, with the columns that say which items they are."""
        names = [column.name for column in fields(prediction) if column.name != "samples"]
        columns = {name: getattr(prediction, name).numpy(force=True) for name in names}
        for name, values in (columns | identity).items():
            if name not in self._file:
                self._create(name, values)
            dataset = self._file[name]
            first = len(dataset)
            dataset.resize(first + len(values), axis=0)
            dataset[first:] = values

    def _create(self, name: str, like: np.ndarray) -> None:
        row = like.shape[1:]
        self._file.create_dataset(
            name,
            shape=(0, *row),
            maxshape=(None, *row),
            chunks=(_CHUNK_ROWS, *row),
            dtype=like.dtype,
            shuffle=True,
            compression="gzip",
            compression_opts=1,
        )


@contextmanager
def write_predictions(
    path: Path, *, classes: Sequence[str], files: Sequence[Path]
) -> Iterator[PredictionWriter]:
    with atomic(path) as draft, h5py.File(draft, "w") as file:
        file.attrs.update(format=_FORMAT, format_version=_VERSION, classes=list(classes))
        file.create_dataset(
            "files", data=[bytes(name) for name in files], dtype=h5py.string_dtype()
        )
        yield PredictionWriter(file)
