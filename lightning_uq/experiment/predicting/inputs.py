"""Records the input files of a prediction, so that a later command can tell if they changed."""

import json
from collections.abc import Sequence
from pathlib import Path

from lightning_uq.data.loading.fingerprint import sha256_of


def record_inputs(named: Sequence[Path], linked: Sequence[Path]) -> str:
    """Return as JSON the path, state and SHA-256 of the named files, and those they link to."""
    own = set(named)
    files = [
        {"path": str(path), "named": path in own, "state": _state(path), "sha256": sha256_of(path)}
        for path in dict.fromkeys([*named, *linked])
    ]
    return json.dumps(files)


def named_inputs(record: str) -> list[Path]:
    return [Path(file["path"]) for file in json.loads(record) if file["named"]]


def hashes_of(record: str) -> list[str]:
    return [file["sha256"] for file in json.loads(record)]


def seed_of(record: str) -> int:
    """Return a number that depends only on the content of a record's first file."""
    return int(hashes_of(record)[0][:12], 16)


def are_unchanged(record: str, named: Sequence[Path]) -> bool:
    """Whether the named files, which may have been moved, hold what those of a record held."""
    if len(before := named_inputs(record)) != len(named):
        return False
    moved = dict(zip(before, named, strict=True))
    for file in json.loads(record):
        path = moved.get(Path(file["path"]), Path(file["path"]))
        # Reading a file is slow, so it is hashed only if the file system says that it has changed.
        if not path.is_file() or (
            _state(path) != file["state"] and sha256_of(path) != file["sha256"]
        ):
            return False
    return True


def _state(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
