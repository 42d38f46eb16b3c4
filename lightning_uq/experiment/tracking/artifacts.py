"""Keeps the files of a W&B run's artifacts, such as its tables, with that run until it is uploaded.

W&B would stage them in the user's home. Its log of the run names them by their absolute paths.
"""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_uq.runtime.files import atomic

_VARIABLE = "WANDB_DATA_DIR"
_FOLDER = "staged"
# A `.wandb` file is a LevelDB log of protobuf records, which are cut to fit into blocks.
_FILE_HEADER = b":W&B\xe1\xbe\x00"
_BLOCK_BYTES = 32_768
_PIECE_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


@contextmanager
def staging_in(run_folder: Path) -> Iterator[None]:
    """Have W&B stage in a run's own folder what is logged in the block."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = str(run_folder.absolute() / _FOLDER)
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VARIABLE]
        else:
            os.environ[_VARIABLE] = before


def follow_move(log: Path) -> None:
    """If a run's folder was moved or copied, point its `.wandb` file to the staged files in it.

    Raises:
        ValueError: If the file is damaged, or of an unknown version. It is then left as it is.
    """
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    staged = {path.name: path for path in log.parent.glob(f"{_FOLDER}/artifacts/staging/*")}
    if not staged:
        return
    records, has_moved = list(map(Record.FromString, _split(log.read_bytes()))), False
    for record in records:
        for entry in record.artifact.manifest.contents:
            here = staged.get(Path(entry.local_path).name)
            if here and str(here) != entry.local_path:
                entry.local_path, has_moved = str(here), True
    if has_moved:
        with atomic(log) as draft:
            draft.write_bytes(_join(record.SerializeToString() for record in records))


def _split(content: bytes) -> Iterator[bytes]:
    if not content.startswith(_FILE_HEADER):
        raise ValueError("its log is of an unknown version")
    at, record = len(_FILE_HEADER), b""
    while (start := at + _padding(at) + _PIECE_HEADER.size) <= len(content):
        checksum, size, kind = _PIECE_HEADER.unpack_from(content, start - _PIECE_HEADER.size)
        piece, at = content[start : start + size], start + size
        # A run that was killed leaves its last record unfinished.
        if len(piece) < size:
            return
        if checksum != _checksum(kind, piece):
            raise ValueError("its log is damaged")
        record += piece
        if kind in (_WHOLE, _LAST):
            yield record
            record = b""


def _join(records: Iterable[bytes]) -> bytearray:
    content = bytearray(_FILE_HEADER)
    for record in records:
        rest, if_all, if_part = record, _WHOLE, _FIRST
        while rest:
            content += bytes(_padding(len(content)))
            room = _BLOCK_BYTES - len(content) % _BLOCK_BYTES - _PIECE_HEADER.size
            piece, rest = rest[:room], rest[room:]
            kind = if_part if rest else if_all
            content += _PIECE_HEADER.pack(_checksum(kind, piece), len(piece), kind) + piece
            if_all, if_part = _LAST, _MIDDLE
    return content


def _padding(at: int) -> int:
    """Return how many bytes are left of a block, if a piece's header does not fit in them."""
    left = -at % _BLOCK_BYTES
    return left if left < _PIECE_HEADER.size else 0


def _checksum(kind: int, piece: bytes) -> int:
    return zlib.crc32(bytes([kind]) + piece)
