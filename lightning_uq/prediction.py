"""`Prediction`, the output of every method, and the HDF5 file that stores it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import torch
from torch import Tensor

from lightning_uq.errors import InputError
from lightning_uq.runtime.files import atomic

__all__ = ["Prediction"]

FORMAT = "lightning_uq.predictions"
_VERSION = 1
_CHUNK_ROWS = 4096
MOST_KEPT_VALUES = 2**22
_SAMPLE_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)
_FLOATS = ("probs", "entropy", "aleatoric", "epistemic", "energy")
_INTEGERS = ("predicted", "label", "file", "event", "item")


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
        earlier: Another name for `by_sample_count`.
        extras: By name, further values for each item, such as an evidential method's `vacuity`.
    """

    probs: Tensor
    predicted: Tensor
    entropy: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    samples: Tensor | None = None
    earlier: dict[int, "Prediction"] = field(default_factory=dict)
    extras: dict[str, Tensor] = field(default_factory=dict)

    @property
    def by_sample_count(self) -> dict[int, "Prediction"]:
        """For some counts n, the prediction from only the first n members or passes."""
        return self.earlier

    @classmethod
    def from_probs(cls, probs: Tensor) -> Self:
        """One distribution for each item, so all its entropy counts as aleatoric."""
        return cls._build(probs, _entropy(probs), probs.argmax(dim=1))

    @classmethod
    def from_samples(
        cls, samples: Iterable[Tensor], *, vote: bool = False, most_kept: int = MOST_KEPT_VALUES
    ) -> Self:
        """The mean of samples `[items, classes]`, summed as they come.

        They are also kept, up to `most_kept` values in all, so memory does not grow with their
        number. With `vote`, the answer is the class that most samples favour, and the mean breaks
        ties.
        """
        kept: list[Tensor] = []
        earlier: dict[int, Prediction] = {}
        count, total, entropies, votes = 0, *torch.zeros(3)

        def so_far() -> Any:
            probs = score = total / count
            if vote:
                score = probs.masked_fill(votes < votes.amax(dim=1, keepdim=True), -1)
            return cls._build(probs, entropies / count, score.argmax(dim=1))

        for sample in samples:
            if count in _SAMPLE_COUNTS:
                earlier[count] = so_far()
            count, total, entropies = count + 1, total + sample, entropies + _entropy(sample)
            if vote:
                votes = votes + torch.nn.functional.one_hot(sample.argmax(dim=1), sample.shape[1])
            if count * sample.numel() <= most_kept:
                kept.append(sample)
        stacked = torch.stack(kept) if len(kept) == count else None
        return replace(so_far(), samples=stacked, earlier=earlier)

    @classmethod
    def from_dirichlet(cls, alpha: Tensor) -> Self:
        """The mean of Dirichlet distributions with concentrations `[items, classes]`."""
        strength = alpha.sum(dim=1, keepdim=True)
        probs = alpha / strength
        aleatoric = (probs * (torch.digamma(strength + 1) - torch.digamma(alpha + 1))).sum(dim=1)
        vacuity = alpha.shape[1] / strength[:, 0]
        return replace(
            cls._build(probs, aleatoric, probs.argmax(dim=1)), extras={"vacuity": vacuity}
        )

    def cpu(self) -> Self:
        moved = {name: each.cpu() for name, each in vars(self).items() if isinstance(each, Tensor)}
        earlier = {count: each.cpu() for count, each in self.earlier.items()}
        extras = {name: each.cpu() for name, each in self.extras.items()}
        return type(self)(**moved, earlier=earlier, extras=extras)

    @classmethod
    def _build(cls, probs: Tensor, aleatoric: Tensor, predicted: Tensor) -> Self:
        entropy = _entropy(probs)
        return cls(
            probs=probs,
            predicted=predicted,
            entropy=entropy,
            aleatoric=aleatoric,
            epistemic=(entropy - aleatoric).clamp(min=0),
        )


def _entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(dim=-1)


class PredictionWriter:
    """Appends rows to an open predictions file. docs/formats.md gives the layout."""

    def __init__(self, file: h5py.File, classes: int) -> None:
        self.file, self.rows = file, 0
        self._columns: dict[str, h5py.Dataset] = {}
        for name in (*_FLOATS, *_INTEGERS):
            row = (classes,) if name == "probs" else ()
            self._create(name, row, np.dtype("<i8" if name in _INTEGERS else "<f8"))

    def append(self, prediction: Prediction, **given: np.ndarray) -> None:
        """Add the rows of `prediction`, with the columns that say which they are, and any more."""
        given = {name: each.numpy() for name, each in prediction.extras.items()} | given
        for name in sorted(given.keys() - self._columns.keys()):
            self._create(name, given[name].shape[1:], given[name].dtype)
        first, self.rows = self.rows, self.rows + len(prediction.probs)
        for name, dataset in self._columns.items():
            dataset.resize(self.rows, axis=0)
            dataset[first:] = given[name] if name in given else getattr(prediction, name).numpy()

    def _create(self, name: str, row: tuple[int, ...], dtype: np.dtype) -> None:
        # Floats are nearly random bits, which take long to compress and hardly shrink.
        packed = {"shuffle": True, "compression": "gzip", "compression_opts": 1}
        self._columns[name] = self.file.create_dataset(
            name,
            shape=(0, *row),
            dtype=dtype,
            maxshape=(None, *row),
            chunks=(_CHUNK_ROWS, *row),
            **({} if dtype.kind == "f" else packed),
        )


@contextmanager
def write_predictions(
    path: Path, *, classes: Sequence[str], files: Sequence[Path]
) -> Iterator[PredictionWriter]:
    with atomic(path) as draft, h5py.File(draft, "w", locking=False) as file:
        file.attrs.update(format=FORMAT, format_version=_VERSION, classes=list(classes))
        file.create_dataset(
            "files", data=[bytes(name) for name in files], dtype=h5py.string_dtype()
        )
        yield PredictionWriter(file, len(classes))


def check_version(file: h5py.File) -> bool:
    """Whether this is a predictions file of this project. One that is too new is refused."""
    is_ours = str(file.attrs.get("format")) == FORMAT
    if is_ours and (version := file.attrs["format_version"]) > _VERSION:
        raise InputError(f"predictions format {version} is newer than this release; upgrade")
    return is_ours
