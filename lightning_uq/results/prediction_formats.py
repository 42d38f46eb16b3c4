"""Writes predictions as HDF5, or as a flat table in ROOT, Parquet or CSV."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from lightning_uq.results.prediction_file import FORMAT, PredictionWriter, write_predictions
from lightning_uq.runtime.files import atomic, read_json, write_json
from lightning_uq.runtime.files.hdf5 import open_for_reading

FORMAT_OF_SUFFIX = {
    ".h5": "h5",
    ".hdf5": "h5",
    ".root": "root",
    ".parquet": "parquet",
    ".csv": "csv",
}
FORMATS = tuple(dict.fromkeys(FORMAT_OF_SUFFIX.values()))

_TREE, _ATTRIBUTES = "predictions", "attributes"
_FIRST = ("file", "event", "item", "run", "subrun", "event_id", "particle_id", "weight", "valid")
_CSV_START = b"file,event,item,"
_ROWS_AT_A_TIME = 2**17

_Blocks = Iterator[dict[str, np.ndarray]]


@contextmanager
def write_as(
    format: str, path: Path, *, classes: Sequence[str], files: Sequence[Path]
) -> Iterator[PredictionWriter]:
    """As `write_predictions`, in any of the `FORMATS`."""
    if format == "h5":
        with write_predictions(path, classes=classes, files=files) as writer:
            yield writer
        return
    with atomic(path) as draft:
        # A flat table needs all its columns from the start, and a later file may bring new ones.
        whole = draft.with_name(f"{draft.name}.h5")
        with write_predictions(whole, classes=classes, files=files) as writer:
            yield writer
        with open_for_reading(whole) as file, draft.open("w+b") as output:
            attributes = _hdf5_attributes(file)
            _WRITERS[format](output, _flat_blocks(file), attributes)
        if format == "csv":
            _sidecar(path).unlink(missing_ok=True)
    if format == "csv":
        write_json(_sidecar(path), attributes | {"bytes": path.stat().st_size})


def read_attributes(path: Path) -> dict[str, Any] | None:
    """Return what a predictions file says of itself, or None if it is not one or is damaged."""
    # Each library raises its own errors for a foreign file.
    with suppress(Exception):
        with path.open("rb") as file:
            head = file.read(len(_CSV_START))
        (reader,) = (each for magic, each in _READERS.items() if head.startswith(magic))
        if (attributes := reader(path))["format"] == FORMAT:
            return attributes
    return None


def _flat_blocks(file: h5py.File) -> _Blocks:
    """Yield the rows, with a column for each class. There is a block even if there is no row."""
    classes = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in file.attrs["classes"]]
    names = [name for name in dict.fromkeys([*_FIRST, *file]) if name in file and name != "files"]
    for first in range(0, max(len(file["probs"]), 1), _ROWS_AT_A_TIME):
        block = {}
        for name in names:
            values = file[name][first : first + _ROWS_AT_A_TIME]
            if values.ndim == 1:
                block[name] = values
                continue
            values = values.reshape(len(values), np.prod(values.shape[1:]))
            labels = classes if values.shape[1] == len(classes) else range(values.shape[1])
            for number, label in enumerate(labels):
                column = f"{name}_{label}"
                # A variable of the user's may have this name, or another class but for its signs.
                while column in block or column in names:
                    column += "_"
                block[column] = values[:, number].copy()
        yield block


def _write_root(output: IO[bytes], blocks: _Blocks, attributes: dict[str, Any]) -> None:
    import uproot

    # Given a name, uproot would read parts of it as a URL or as an object's path.
    with uproot.recreate(output) as file:
        file[_ATTRIBUTES], tree = json.dumps(attributes), None
        for block in blocks:
            if tree is None:
                tree = file.mktree(_TREE, {name: each.dtype for name, each in block.items()})
            if len(block["event"]):
                tree.extend(block)


def _write_parquet(output: IO[bytes], blocks: _Blocks, attributes: dict[str, Any]) -> None:
    import pyarrow
    from pyarrow import parquet

    # pandas gives this key as the DataFrame's `attrs`.
    first = pyarrow.table(next(blocks), metadata={"PANDAS_ATTRS": json.dumps(attributes)})
    with parquet.ParquetWriter(output, first.schema) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(pyarrow.table(block))


def _write_csv(output: IO[bytes], blocks: _Blocks, attributes: dict[str, Any]) -> None:
    import pandas

    for number, block in enumerate(blocks):
        pandas.DataFrame(block).to_csv(output, header=not number, index=False)


def _hdf5_attributes(file: h5py.File) -> dict[str, Any]:
    attributes = {name: np.asarray(value).tolist() for name, value in file.attrs.items()}
    return attributes | {"files": [name.decode(errors="replace") for name in file["files"]]}


def _read_hdf5(path: Path) -> dict[str, Any]:
    with open_for_reading(path) as file:
        return _hdf5_attributes(file)


def _read_root(path: Path) -> dict[str, Any]:
    import uproot

    with path.open("rb") as stream, uproot.open(stream) as file:
        is_whole = path.stat().st_size >= file.file.fEND
        return json.loads(file[_ATTRIBUTES]) if is_whole else {}


def _read_parquet(path: Path) -> dict[str, Any]:
    from pyarrow import parquet

    with path.open("rb") as stream:
        return json.loads(parquet.read_schema(stream).metadata[b"PANDAS_ATTRS"])


def _read_csv(path: Path) -> dict[str, Any]:
    if not _sidecar(path).exists():
        # The command was killed between the two files, unless this is a table of the user's.
        with path.open("rb") as file:
            columns = set(file.readline(2**20).strip().split(b","))
        return {"format": FORMAT} if {b"aleatoric", b"epistemic"} <= columns else {}
    attributes = read_json(_sidecar(path))
    return attributes if attributes.pop("bytes") == path.stat().st_size else {}


def _sidecar(path: Path) -> Path:
    """CSV has no place for attributes, so they go in a file beside it."""
    return path.with_name(f"{path.name}.json")


_WRITERS = {"root": _write_root, "parquet": _write_parquet, "csv": _write_csv}
_READERS: dict[bytes, Callable[[Path], dict[str, Any]]] = {
    b"\x89HDF": _read_hdf5,
    b"root\0": _read_root,
    b"PAR1": _read_parquet,
    _CSV_START: _read_csv,
}
