"""Atomic output: a file or folder appears whole, or not at all."""

import glob
import io
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.runtime.files.failed_writes import naming_failed_writes
from lightning_uq.runtime.files.locks import (
    check_held,
    is_lost,
    lock_at,
    locked_or_refused,
    wait_for,
)

RESUME = "resume"

Stamp = tuple[int, int] | None


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a path to create, which becomes `target` if the block succeeds."""
    with naming_failed_writes(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=_draft_prefix(target)) as scratch:
            draft = Path(scratch) / target.name
            yield draft
            draft.replace(target)


@contextmanager
def sole_writer(output: Path, before: Stamp) -> Iterator[None]:
    """Refuse if another process is writing `output`, or has since it had the stamp `before`."""
    with locked_or_refused(output):
        check_unchanged(output, before)
        # What killed writers left. tempfile adds 8 random characters.
        for scratch in output.parent.glob(glob.escape(_draft_prefix(output)) + "????????"):
            if (scratch / output.name).exists():
                shutil.rmtree(scratch, ignore_errors=True)
        yield


def stamp_of(output: Path) -> Stamp:
    """Return what changes when a file is replaced, or None if there is no file."""
    with suppress(OSError):
        status = output.stat()
        return status.st_ino, status.st_mtime_ns
    return None


def check_unchanged(output: Path, before: Stamp) -> None:
    if stamp_of(output) not in (before, None):
        raise InputError(f"another command has just written {output}. Choose another output.")


def _draft_prefix(target: Path) -> str:
    return f".partial-{target.name[:100]}-"


@contextmanager
def build_once(folder: Path) -> Iterator[Path | None]:
    """Yield a draft folder to fill, which then becomes `folder`. Yield None if that exists.

    Of several processes that ask at once, one builds and the others wait for it. If it is killed,
    the next takes its lock and clears its draft, all but the subfolder `RESUME`.
    """
    if folder.exists():
        yield None
        return
    draft = folder.with_name(f".partial-{folder.name}")
    with naming_failed_writes(folder):
        lock = lock_at(folder.parent / ".locks" / folder.name)
        wait_for(lock, folder)
        try:
            if folder.exists():
                yield None
                return
            _clear(draft)
            draft.mkdir(exist_ok=True)
            yield draft
            check_held(lock, folder)
            shutil.rmtree(draft / RESUME, ignore_errors=True)
            draft.replace(folder)
        finally:
            with suppress(OSError):
                if not is_lost(lock):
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


def write_array(path: Path, array: np.ndarray) -> None:
    # Through a buffer, since NumPy does not report every failed write to a file.
    buffer = io.BytesIO()
    np.save(buffer, array)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def to_jsonable(content: Any, digits: int = 7) -> Any:
    """Convert arrays to lists, round floats to `digits`, and replace NaN and infinity by None."""
    match content:
        case np.ndarray() if content.dtype.kind in "iub":
            return content.tolist()
        case np.ndarray() | np.generic():
            return to_jsonable(content.tolist(), digits)
        case dict():
            return {name: to_jsonable(value, digits) for name, value in content.items()}
        case list():
            return [to_jsonable(value, digits) for value in content]
        case float():
            return float(f"{content:.{digits}g}") if math.isfinite(content) else None
    return content
