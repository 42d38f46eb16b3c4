"""Identifies data by a hash of its content: a moved file is the same, and an edited one is not."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_uq.data.readers.base import EventFile
from lightning_uq.runtime.files import read_json, write_json
from lightning_uq.runtime.progress import progress

_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class DataFile:
    """An open data file and its hash. `role` is `train`, `val` or `test`, if the file says so."""

    reader: Any
    sha256: str
    role: str | None = None

    @property
    def path(self) -> Path:
        return self.reader.path

    @property
    def events(self) -> int:
        return len(self.reader)

    @property
    def identity(self) -> Any:
        """The hash and reader settings that together determine the file's events."""
        return [self.sha256, self.reader.choices] if self.reader.choices else self.sha256

    def record(self) -> dict[str, Any]:
        details = {"format": self.reader.format, "events": self.events, "sha256": self.sha256}
        return {"path": str(self.path), **details, "products": self.reader.choices}


def digest_of(content: Any) -> str:
    """Return a 16-digit hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def identify(reader: EventFile, cache: Path) -> DataFile:
    """Give a file its SHA-256. If it reads from others too, that is a hash of all their hashes."""
    own, *others = (_file_hash(path, cache) for path in (reader.path, *reader.linked))
    if not others:
        return DataFile(reader, own)
    return DataFile(reader, hashlib.sha256(" ".join([own, *others]).encode()).hexdigest())


def _file_hash(path: Path, cache: Path) -> str:
    """Hash a whole file once, and again only when the file system says that it has changed."""
    stat = path.stat()
    state = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    memo = cache / "sha256" / f"{digest_of(state)}.json"
    if not memo.exists():
        write_json(memo, sha256_of(path))
    return read_json(memo)


def sha256_of(path: Path) -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        for _ in progress(range(0, size, _BLOCK_BYTES), label=f"hashing {path.name}", unit="MB"):
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
