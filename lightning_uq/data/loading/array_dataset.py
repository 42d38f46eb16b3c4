"""The dataset of an `ArrayTask`. Each item is one row of an array, and is its own event."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import torch
from torch import Tensor

from lightning_uq.data.event import UNKNOWN
from lightning_uq.data.event_files import find_files
from lightning_uq.data.inputs.metadata import HasMetadata, ItemMetadata
from lightning_uq.data.inputs.relabelling import IN_DISTRIBUTION, OOD
from lightning_uq.data.loading.dataset import ItemDataset
from lightning_uq.data.loading.fingerprint import DataFile
from lightning_uq.data.readers.containers import open_hdf5, wrap_read_errors
from lightning_uq.data.readers.hdf5_links import check_datasets
from lightning_uq.data.shifts import Shift
from lightning_uq.errors import InputError

Rotate = Callable[[np.ndarray, float], np.ndarray]

_EXAMPLE = Path("<example>")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Items:
    """The inputs and labels of a user's task, from one file or from one event.

    Attributes:
        inputs: `[items, …]`, which the network gets as float32.
        label: `[items]`, the index in the task's `classes`, or −1. None if the file has none.
        variable: `[items]`, the quantity that efficiencies are plotted against.
        part: `train`, `val` or `test`, where the file is meant for one of them.
    """

    inputs: np.ndarray
    label: np.ndarray | None = None
    variable: np.ndarray | None = None
    part: str | None = None


def checked_columns(items: Items, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, labels and variable, with −1 and NaN for those that are None."""
    inputs = np.ascontiguousarray(items.inputs, np.float32)
    if inputs.ndim < 2:
        raise InputError(f"inputs must be [items, …] with two or more axes, not {inputs.shape}")
    label = np.full(len(inputs), UNKNOWN) if items.label is None else np.asarray(items.label)
    given = np.full(len(inputs), np.nan) if items.variable is None else items.variable
    variable = np.asarray(given, np.float64)
    if not label.shape == variable.shape == (len(inputs),):
        raise InputError(
            f"there are {len(inputs):,} inputs, but labels of shape {label.shape} and a "
            f"variable of shape {variable.shape}"
        )
    if not (finite := np.isfinite(inputs).all(axis=tuple(range(1, inputs.ndim)))).all():
        raise InputError(f"the inputs of item {finite.argmin()} hold NaN or infinity")
    if not (valid := np.isin(label, range(UNKNOWN, classes))).all():
        raise InputError(
            f"item {valid.argmin()} has the label {label[valid.argmin()]}, but labels are "
            f"from -1 to {classes - 1}"
        )
    return inputs, label.astype(np.int64), variable


def row_hashes(inputs: np.ndarray) -> np.ndarray:
    digests = (hashlib.blake2b(row, digest_size=8).digest() for row in inputs)
    return np.frombuffer(b"".join(digests), "<i8")


@dataclass(frozen=True)
class _ArrayFile:
    path: Path
    inputs: np.ndarray
    label: np.ndarray
    variable: np.ndarray
    format: str = "arrays"
    choices: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.label)


@dataclass
class ArrayBatch(HasMetadata):
    inputs: Tensor
    label: Tensor
    event: Tensor
    item: Tensor
    energy: Tensor
    metadata: ItemMetadata | None = None

    @classmethod
    def of_arrays(cls, *columns: np.ndarray) -> Self:
        tensors: list[Any] = [torch.from_numpy(each) for each in columns]
        return cls(*tensors)

    def to(self, device: torch.device, **options: Any) -> Self:
        tensors: Any = {name: each for name, each in vars(self).items() if name != "metadata"}
        return replace(self, **{n: each.to(device, **options) for n, each in tensors.items()})


@dataclass(frozen=True)
class ArraySource:
    """The `DataSource` of an `ArrayTask`. `read(None)` gives the task's example data."""

    read: Callable[[Path | None], Items]
    rotate: Rotate
    classes: int
    left_out: Sequence[int]
    pattern: str
    example: str

    def find(self, path: Sequence[str] | None) -> list[Path]:
        return [_EXAMPLE] if path is None else find_files(path, self.pattern)

    def open(self, paths: Sequence[Path]) -> list[DataFile]:
        files = []
        for path in paths:
            is_example = path == _EXAMPLE
            with nullcontext() if is_example else wrap_read_errors(path):
                if not is_example and h5py.is_hdf5(path):
                    with open_hdf5(path) as whole:
                        check_datasets(whole)
                files.append(self._checked(path, self.read(None if is_example else path)))
        # A download often lies beside its unpacked copy.
        distinct = {file.sha256: file for file in reversed(files)}
        for file in files:
            if (first := distinct[file.sha256]) is not file:
                _log.info(f"Note: {file.path} is left out, as it repeats {first.path}.")
        files = [file for file in files if distinct[file.sha256] is file]
        if len(shapes := {file.reader.inputs.shape[1:]: file.path for file in files}) > 1:
            found = " and ".join(f"{list(shape)} in {path}" for shape, path in shapes.items())
            raise InputError(f"all items must have inputs of one shape, but there are {found}")
        return files

    def dataset(self, files: Sequence[DataFile], *, ood_labels: bool = False) -> "ArrayDataset":
        label = np.concatenate([file.reader.label for file in files])
        left_out = np.isin(label, self.left_out)
        if ood_labels:
            label = np.where(left_out | (label < 0), OOD, IN_DISTRIBUTION)
        else:
            label = np.where(left_out, UNKNOWN, label)
        return ArrayDataset(files, label, self.rotate, ["arrays", *self.left_out])

    def _checked(self, path: Path, items: Items) -> DataFile:
        inputs, label, variable = checked_columns(items, self.classes)
        if not inputs.size:
            raise InputError(f"inputs must be [items, …] and not empty, but are {inputs.shape}")
        if items.part not in (None, "train", "val", "test"):
            raise InputError(f"part must be train, val, test or None, not {items.part!r}")
        file = _ArrayFile(path, inputs, label, variable)
        # Hash the arrays and not the file, so that a change of the task's `read` counts too.
        digest = hashlib.sha256(str(inputs.shape).encode())
        for values in (file.inputs, file.label):
            digest.update(values.data)
        return DataFile(file, digest.hexdigest(), items.part)


class ArrayDataset(ItemDataset):
    def __init__(
        self, files: Sequence[DataFile], label: np.ndarray, rotate: Rotate, identity: Any
    ) -> None:
        super().__init__(files)
        self._inputs = np.concatenate([file.reader.inputs for file in files])
        self._variable = np.concatenate([file.reader.variable for file in files])
        self._label, self._rotate = label, rotate
        self.identity, self.notes, self.scored = identity, {}, (label >= 0).astype(np.int32)
        self.event_hashes = row_hashes(self._inputs)

    def batch(
        self, events: Sequence[int], augment_seeds: Sequence[int] | None = None
    ) -> ArrayBatch:
        rows = np.array(events, np.int64)
        columns = self._inputs[rows], self._label[rows], rows, 0 * rows, self._variable[rows]
        return ArrayBatch.of_arrays(*columns)

    def profile(self, events: np.ndarray) -> dict[str, Any]:
        return {"input_shape": list(self._inputs.shape[1:])}

    def warn_if_unlike(self, trained: Mapping[str, Any], events: np.ndarray) -> None:
        if (shape := list(self._inputs.shape[1:])) != trained["input_shape"]:
            raise InputError(
                f"{self.files[0].path} has inputs of shape {shape}, but the run was trained on "
                f"{trained['input_shape']}"
            )

    def shifted(self, shift: Shift, events: np.ndarray, cache: Path | None = None) -> Self:
        if others := shift.strengths().keys() - {"rotation_deg"}:
            raise InputError(f"shift.{min(others)} needs LArTPC events, but this task has arrays")
        other = copy(self)
        other._inputs = self._inputs.copy()
        other._inputs[events] = self._rotate(self._inputs[events], shift.rotation_deg)
        return other
