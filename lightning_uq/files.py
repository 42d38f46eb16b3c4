"""Atomic output: a file or folder appears whole, or not at all."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from lightning_uq.errors import InputError


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to create, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / target.name
        yield draft
        draft.replace(target)


def build_once(folder: Path, build: Callable[[Path], None]) -> None:
    """Have `build` fill `folder` unless it exists, also when several processes ask at once."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".locks" / folder.name):
        if not folder.exists():
            with atomic(folder) as draft:
                draft.mkdir()
                build(draft)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
