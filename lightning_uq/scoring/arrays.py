"""Predictions as the arrays `probs` and `label`, in HDF5 or `.npz`, with any others."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any
from zipfile import ZipFile

import h5py
import numpy as np

from lightning_uq.data.readers.containers import npy_header
from lightning_uq.data.readers.hdf5_links import check_written, linked_files
from lightning_uq.errors import InputError
from lightning_uq.results.prediction_file import check_version
from lightning_uq.scoring.blocks import BLOCK_VALUES, Block, PredictionFile, check_class_count
from lightning_uq.scoring.columns import IDS, WEIGHTS, event_columns, warn_of_unused_weights

_USUAL = ("probs", "label", "event", "weight")
_NAMES = {name: name for name in _USUAL} | {"labels": "label"} | dict.fromkeys(WEIGHTS, "weight")
# Another program may mean anything by the last five. In our files, any other name is a variable.
_OUR_NAMES = (*_USUAL, "predicted", "file", "aleatoric", "epistemic", "energy")
# An odd number that spreads ids over all 64 bits, so that no two events get the same number.
_MIXER = 0x5851F42D4C957F2D


def from_hdf5(file: h5py.File) -> PredictionFile:
    is_ours = check_version(file)
    names = {name: name for name in _OUR_NAMES} if is_ours else _NAMES
    found = {}
    for name in file:
        # Damage to a dataset that the metrics do not need only leaves it out.
        with suppress(*(() if name.lower() in names else (InputError,))):
            linked_files(file, [name])
            if isinstance(item := file.get(name), h5py.Dataset):
                check_written(item)
                found[name] = item
    if not is_ours:
        return _source(found, names)
    files = [each.decode(errors="replace") for each in found.pop("files", ())]
    return replace(_source(found, names, list(file.attrs["classes"])), files=files)


def from_npz(archive: ZipFile, stack: ExitStack) -> PredictionFile:
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    return _source({name[:-4]: _NpzArray(archive, name, stack) for name in members}, _NAMES)


class _NpzArray:
    """Streams an array from an `.npz` archive. Slices must be consecutive, from the first row."""

    def __init__(self, archive: ZipFile, name: str, stack: ExitStack) -> None:
        self._open = lambda: stack.enter_context(archive.open(name))
        self._streams = [self._open()]
        self.shape, self._by_column, self.dtype = npy_header(self._streams[0])
        self._start = self._streams[0].tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        count, width = len(range(self.shape[0])[rows]), prod(self.shape[1:])
        while self._by_column and len(self._streams) < width:
            skipped = len(self._streams) * self.shape[0] * self.dtype.itemsize
            self._streams.append(self._open())
            self._streams[-1].seek(self._start + skipped)
        size = count * width // len(self._streams) * self.dtype.itemsize
        parts = [np.frombuffer(stream.read(size), self.dtype) for stream in self._streams]
        return np.stack(parts, axis=1).reshape(count, *self.shape[1:])


def _source(
    found: Mapping[str, Any], names: Mapping[str, str], classes: list[str] | None = None
) -> PredictionFile:
    given: dict[str, str] = {}
    for name in sorted(name for name in found if name.lower() in names):
        if (first := given.setdefault(names[name.lower()], name)) != name:
            raise InputError(f"it is ambiguous, with both '{first}' and '{name}'. Remove one.")
    arrays = {role: found[name] for role, name in given.items()}
    if not arrays.keys() >= {"probs", "label"}:
        held = ", ".join(list(found)[:12]) or "none"
        raise InputError(f"the arrays 'probs' and 'label' are needed. It has: {held}.")
    shape = arrays["probs"].shape
    if len(shape) != 2:
        raise InputError(f"probs has shape {shape}, where [items, classes] is needed")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype}, and not plain numbers")
        if name != "probs" and array.shape not in (shape[:1], (shape[0], 1)):
            raise InputError(
                f"{name} has shape {array.shape}, but probs has {shape}, so one number is needed "
                f"for each of {shape[0]:,} items"
            )
    check_class_count(shape[1])
    others = {
        name: array
        for name, array in found.items()
        if name not in given.values()
        and array.shape in (shape[:1], (shape[0], 1))
        and (array.dtype.kind in "biufUS" or h5py.check_string_dtype(array.dtype))
    }
    variables = [name for name in others if name.lower() not in IDS]
    warn_of_unused_weights(variables)
    # Another program's sets are taken only as a mask, since numbers could be the classes in them.
    for name in ("prediction_set", "calibrated_probs") if classes else ("prediction_set",):
        if name in found and found[name].shape == shape and (classes or found[name].dtype == bool):
            arrays[name] = found[name]
    classes = classes or list(map(str, range(shape[1])))
    return PredictionFile(classes, _blocks(arrays, others), shape[0], variables)


def _blocks(arrays: Mapping[str, Any], others: Mapping[str, Any]) -> Iterator[Block]:
    rows, classes = arrays["probs"].shape
    size = BLOCK_VALUES // classes
    for first in range(0, rows, size):
        part = {name: array[first : first + size] for name, array in arrays.items()}
        probs = part.pop("probs").astype(np.float64)
        part = {
            name: each if each.shape == probs.shape else each.reshape(-1)
            for name, each in part.items()
        }
        rest = {name: _column(array[first : first + size]) for name, array in others.items()}
        ids = {name.lower(): rest.pop(name) for name in list(rest) if name.lower() in IDS}
        ids |= {name: part[name] for name in ("file", "event") if name in part}
        if "file" in part:
            part["event"] = part["event"] + (part.pop("file").astype(np.int64) << 32)
        elif names := event_columns(ids):
            part["event"] = _event_numbers([ids[name] for name in names])
        place = partial(_place, first)
        yield Block(probs, place=place, ids=ids, variables=rest, **part)


def _column(values: np.ndarray) -> np.ndarray:
    # h5py gives strings of varying length as objects.
    return (values.astype("S") if values.dtype.kind == "O" else values).reshape(-1)


def _place(first: int, row: int) -> str:
    return f"row {first + row}"


def _event_numbers(ids: Sequence[np.ndarray]) -> np.ndarray:
    """Return one number for each combination of ids."""
    event = np.zeros(len(ids[0]), np.int64)
    for column in ids:
        if column.dtype.kind in "US":
            column = np.array([zlib.crc32(str(each).encode()) for each in column.tolist()])
        event = event * _MIXER + np.nan_to_num(column).astype(np.int64)
    return event
