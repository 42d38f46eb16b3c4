"""`Prediction`, the output of every method."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_uq.runtime.columns import join_columns
from lightning_uq.runtime.precision import at_least_float32

if TYPE_CHECKING:
    import pandas

__all__ = ["BatchPrediction", "Prediction"]

MOST_KEPT_VALUES = 2**22
_SAMPLE_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)
_TABLE_COLUMNS = (
    *("event", "item", "label", "energy"),
    *("predicted", "probs", "entropy", "aleatoric", "epistemic"),
)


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
        probs = at_least_float32(probs)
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

        for sample in map(at_least_float32, samples):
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
        alpha = at_least_float32(alpha)
        strength = alpha.sum(dim=1, keepdim=True)
        probs = alpha / strength
        aleatoric = (probs * (torch.digamma(strength + 1) - torch.digamma(alpha + 1))).sum(dim=1)
        vacuity = alpha.shape[1] / strength[:, 0]
        return replace(
            cls._build(probs, aleatoric, probs.argmax(dim=1)), extras={"vacuity": vacuity}
        )

    def to(self, device: torch.device | str, **options: Any) -> Self:
        def move(values: Mapping[Any, Any]) -> dict[Any, Any]:
            return {key: each.to(device, **options) for key, each in values.items()}

        moved = move({name: each for name, each in vars(self).items() if isinstance(each, Tensor)})
        return replace(self, **moved, earlier=move(self.earlier), extras=move(self.extras))

    def cpu(self) -> Self:
        return self.to("cpu")

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Join the predictions of several batches, such as those that `Trainer.predict` returns."""
        parts = [part for part in parts if len(part.probs)] or parts[:1]
        first = parts[0]
        joined: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts])
            for name, each in vars(first).items()
            if isinstance(each, Tensor) and name not in ("samples", "weight")
        }
        if isinstance(first, BatchPrediction):
            columns = [part.source_columns() for part in parts]  # type: ignore[attr-defined]
            whole = join_columns(columns, [len(part.probs) for part in parts])
            joined |= _metadata_fields(whole, first.probs.device)
        samples = [part.samples for part in parts if part.samples is not None]
        return replace(
            first,
            **joined,
            samples=torch.cat(samples, dim=1) if len(samples) == len(parts) else None,
            earlier={n: Prediction.concat([p.earlier[n] for p in parts]) for n in first.earlier},
            extras={name: torch.cat([p.extras[name] for p in parts]) for name in first.extras},
        )

    def to_dict(self) -> dict[str, np.ndarray]:
        """Return a table by its columns. Values for each class get a column for each class."""
        classes = getattr(self, "classes", None) or range(self.probs.shape[1])
        names = [name for name in _TABLE_COLUMNS if hasattr(self, name)]
        table = {}
        for name, values in ({name: getattr(self, name) for name in names} | self.extras).items():
            values = values.detach().cpu().numpy()
            if values.ndim == 1:
                table[name] = values
            else:
                labels = classes if values.shape[1] == len(classes) else range(values.shape[1])
                table |= {f"{name}_{label}": values[:, n] for n, label in enumerate(labels)}
        return table

    def to_pandas(self) -> "pandas.DataFrame":
        """Return `to_dict` as a DataFrame, with one row for each item."""
        import pandas

        return pandas.DataFrame(self.to_dict())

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


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchPrediction(Prediction):
    """A `Prediction` that also says which items its rows are for. A module returns one.

    Attributes:
        classes: The names of the classes.
        label: The true class, or −1.
        event: The item's event. An `EventDataModule` numbers the events through all its files.
        item: Its row among the event's particles, or for segmentation among its voxels.
        energy: What it deposits in MeV, or the `variable` of a user's task.
        weight: Its event's weight, as float64. None if no event of the batch has one.
        metadata: By name, what else is known of each item. docs/formats.md lists the names: the
            source's ids, `valid`, true quantities such as `kinetic_energy`, and the user's own.
    """

    classes: tuple[str, ...]
    label: Tensor
    event: Tensor
    item: Tensor
    energy: Tensor
    weight: Tensor | None = None
    metadata: dict[str, Tensor] = field(default_factory=dict)

    def source_columns(self) -> dict[str, np.ndarray]:
        """Return `metadata`, and the `weight` if there is one, as NumPy arrays by name."""
        tensors = self.metadata | ({} if self.weight is None else {"weight": self.weight})
        return {name: each.cpu().numpy() for name, each in tensors.items()}

    def to(self, device: torch.device | str, **options: Any) -> Self:
        metadata = {name: each.to(device, **options) for name, each in self.metadata.items()}
        return replace(super().to(device, **options), metadata=metadata)

    def to_dict(self) -> dict[str, np.ndarray]:
        table = super().to_dict()
        return table | {n: each for n, each in self.source_columns().items() if n not in table}

    @classmethod
    def for_batch(cls, prediction: Prediction, batch: Any, classes: Sequence[str]) -> Self:
        values = {each.name: getattr(prediction, each.name) for each in fields(Prediction)}
        values |= {name: getattr(batch, name) for name in ("label", "event", "item", "energy")}
        # NumPy has no bfloat16, which Lightning makes of a batch's floats in true half precision.
        values["energy"] = batch.energy.to(torch.promote_types(batch.energy.dtype, torch.float32))
        if metadata := getattr(batch, "metadata", None):
            values |= _metadata_fields(metadata.columns, prediction.probs.device)
        return cls(**values, classes=tuple(classes))

    @classmethod
    def empty(cls, classes: Sequence[str]) -> Self:
        prediction = Prediction.from_probs(torch.zeros(0, len(classes), dtype=torch.float64))
        ids = prediction.predicted
        batch = SimpleNamespace(label=ids, event=ids, item=ids, energy=prediction.entropy)
        return cls.for_batch(prediction, batch, classes)


def _metadata_fields(columns: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Any]:
    tensors = {name: torch.from_numpy(each).to(device) for name, each in columns.items()}
    return {"weight": tensors.pop("weight", None), "metadata": tensors}


def _entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(dim=-1)
