"""Blocks of rows from a file of predictions, and the checks that they must pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.metrics.base import SUM_TOLERANCE
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.results.item_arrays import ItemArrays

BLOCK_VALUES = 2**19
_MAX_CLASSES = 1000


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. `place(row)` describes where one is, for error messages.

    Attributes:
        event: A number that the rows of one event share, made from all the ids that name it.
        ids: The file's own ids by name, such as `run`, `subrun`, `event_id` and `particle_id`.
        variables: Its other columns by name, such as `ke`: numbers with NaN for a gap, or text.
        prediction_set: With `calibrated_probs`, `[rows, classes]`, as `predict` writes them.
    """

    probs: np.ndarray
    label: np.ndarray
    place: Callable[[int], str]
    predicted: np.ndarray | None = None
    event: np.ndarray | None = None
    aleatoric: np.ndarray | None = None
    epistemic: np.ndarray | None = None
    energy: np.ndarray | None = None
    weight: np.ndarray | None = None
    prediction_set: np.ndarray | None = None
    calibrated_probs: np.ndarray | None = None
    ids: dict[str, np.ndarray] = field(default_factory=dict)
    variables: dict[str, np.ndarray] = field(default_factory=dict)

    def rows(self, first: int) -> ItemArrays:
        """Convert a checked block. With no `event`, each row is one, numbered from `first`."""
        predicted = self.probs.argmax(axis=1) if self.predicted is None else self.predicted
        event = first + np.arange(len(self.label)) if self.event is None else self.event
        label, predicted = self.label.astype(np.int64), predicted.astype(np.int64)
        event = np.nan_to_num(event).astype(np.int64)
        weight = None if self.weight is None else self.weight.astype(np.float64)
        return ItemArrays(
            self.probs,
            label,
            predicted,
            event,
            self.aleatoric,
            self.epistemic,
            self.energy,
            weight=weight,
        )

    def columns(self) -> dict[str, np.ndarray]:
        """Return all that `--by` can name: the ids, the variables, and any energy and weight."""
        own = {name: getattr(self, name) for name in ("energy", "weight", "aleatoric", "epistemic")}
        return self.ids | self.variables | {n: each for n, each in own.items() if each is not None}

    def check(self, classes: Sequence[str]) -> None:
        """Raise an InputError at the first row with invalid probabilities, class or weight."""
        probs = self.probs
        with np.errstate(invalid="ignore", over="ignore"):
            sums = probs.sum(axis=1, dtype=np.float64)
        valid = (probs >= 0).all(axis=1) & (np.abs(sums - 1) <= SUM_TOLERANCE)
        if not valid.all():
            row = int(valid.argmin())
            raise InputError(f"{self.place(row)}: {_fault(probs[row], classes)}")
        checked_weights(self.weight, len(probs), self.place)
        for name, lowest in (("label", -1), ("predicted", 0)):
            if (values := getattr(self, name)) is None:
                continue
            if not (valid := np.isin(values, range(lowest, len(classes)))).all():
                row = int(valid.argmin())
                raise InputError(
                    f"{self.place(row)}: {name} is {values[row]:g}, but the {len(classes)} classes "
                    f"are numbered from 0 to {len(classes) - 1}, and a label of -1 is unknown"
                )


@dataclass(frozen=True)
class PredictionFile:
    """An open file: its classes, its blocks, and the names of the blocks' `variables`.

    `files` are the paths that the id `file` indexes, where they are known.
    """

    classes: Sequence[str]
    blocks: Iterator[Block]
    rows: int | None = None
    variables: Sequence[str] = ()
    files: Sequence[str] = ()


def check_class_count(count: int) -> None:
    if not 2 <= count <= _MAX_CLASSES:
        raise InputError(
            f"it has {count:,} columns of probabilities, where 2 to {_MAX_CLASSES:,} are needed, "
            "one for each class"
        )


def _fault(row: np.ndarray, classes: Sequence[str]) -> str:
    first = zip(classes[:12], row, strict=False)
    shown = ", ".join(f"{name}: {value:.4g}" for name, value in first)
    if not np.isfinite(row).all():
        return f"the probabilities ({shown}) hold NaN or infinity"
    if row.min() >= 0 and abs(row.sum() - 100) <= 100 * SUM_TOLERANCE:
        return f"the probabilities ({shown}) add up to 100. Give fractions, not percentages."
    return (
        f"the probabilities ({shown}) must be 0 or more and add up to 1, not {row.sum():.4g}. "
        "If they are logits, apply softmax first. In a table, name the classes' columns p_<class>."
    )
