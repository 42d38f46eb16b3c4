"""The error of a write that the disk refuses, which the system reports with no file name."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CURES = {
    errno.ENOSPC: "Free some space, or write elsewhere.",
    errno.EDQUOT: "Free some space, or write elsewhere.",
    errno.EFBIG: "Raise the limit on a file's size (`ulimit -f`), or write elsewhere.",
    errno.EROFS: "Write elsewhere.",
}


class WriteError(OSError):
    """An OSError whose message names the file that could not be written, and the cure."""

    @classmethod
    def of(cls, path: Path, cause: OSError) -> "WriteError":
        return cls(cause.errno, cause.strerror or str(cause), os.fspath(path))

    def __str__(self) -> str:
        cure = _CURES.get(self.errno or 0, "Check the folder and its disk, or write elsewhere.")
        return f"{self.filename} could not be written: {self.strerror}. {cure}"


@contextmanager
def naming_failed_writes(path: Path) -> Iterator[None]:
    """Blame `path` for a full or read-only disk. Other errors may come from reading, and pass."""
    try:
        yield
    except OSError as error:
        if isinstance(error, WriteError) or error.errno not in _CURES:
            raise
        raise WriteError.of(path, error) from error
