"""Atomic output: a file or folder appears whole, or not at all."""

import json
import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from lightning_uq.errors import InputError

RESUME = "resume"
_QUIET_WAIT_SECONDS = 30

_log = logging.getLogger(__name__)


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to create, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{target.name[:100]}-"
    with TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        draft.replace(target)


@contextmanager
def build_once(folder: Path) -> Iterator[Path | None]:
    """Yield a draft folder to fill, which then becomes `folder`. Yield None if that exists.

    Of several processes that ask at once, one builds and the others wait for it. The system frees
    the lock of one that is killed, and the next clears its draft, all but the subfolder `RESUME`.
    """
    if folder.exists():
        yield None
        return
    lock = FileLock(folder.parent / ".locks" / folder.name)
    try:
        lock.acquire(timeout=_QUIET_WAIT_SECONDS)
    except Timeout:
        _log.info(f"Waiting for another process, which is making {folder}")
        lock.acquire()
    draft = folder.with_name(f".partial-{folder.name}")
    try:
        if folder.exists():
            yield None
            return
        _clear(draft)
        draft.mkdir(exist_ok=True)
        yield draft
        shutil.rmtree(draft / RESUME, ignore_errors=True)
        draft.replace(folder)
    finally:
        with suppress(OSError):
            _clear(draft)
        lock.release()


def _clear(draft: Path) -> None:
    for path in list(draft.glob("*")):
        if path.name != RESUME:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if draft.exists() and not (draft / RESUME).exists():
        draft.rmdir()


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def to_jsonable(content: Any, digits: int = 7) -> Any:
    """Convert arrays to lists, round floats to `digits`, and replace NaN and infinity by None."""
    match content:
        case np.ndarray() | np.generic():
            return to_jsonable(content.tolist(), digits)
        case dict():
            return {name: to_jsonable(value, digits) for name, value in content.items()}
        case list():
            return [to_jsonable(value, digits) for value in content]
        case float():
            return float(f"{content:.{digits}g}") if math.isfinite(content) else None
    return content
