"""When, by what command and from which commit a result was made."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

# Worker processes and Slurm jobs inherit the user's command through this variable.
COMMAND_VARIABLE = "LIGHTNING_UQ_COMMAND"

# The system limits the length of one variable, and a shell may expand a glob to any length.
_LONGEST_COMMAND = 20_000
_GIT_SECONDS = 10


def provenance() -> dict[str, Any]:
    """Return the `date` in UTC, the `command`, and this package's `commit` if it is known."""
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return {"date": date, "command": command_line()} | _commit()


def command_line() -> str:
    return os.environ.get(COMMAND_VARIABLE) or _joined(sys.orig_argv)


@contextmanager
def running_command(words: Sequence[str]) -> Iterator[None]:
    """Make `words` the `command_line`, unless another command has started this one."""
    is_outermost = COMMAND_VARIABLE not in os.environ
    os.environ.setdefault(COMMAND_VARIABLE, _joined(words))
    try:
        yield
    finally:
        if is_outermost:
            del os.environ[COMMAND_VARIABLE]


def _joined(words: Sequence[str]) -> str:
    line = shlex.join(words)
    return line if len(line) <= _LONGEST_COMMAND else f"{line[:_LONGEST_COMMAND]} ..."


@cache
def _commit() -> dict[str, Any]:
    checkout = Path(__file__).parents[3]
    with suppress(OSError, ValueError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        # Git would also answer for a user's own repository, if their environment lies inside it.
        if (checkout / ".git").exists():
            changes = _git(checkout, "status", "--porcelain", "--", "lightning_uq")
            commit = _git(checkout, "rev-parse", "HEAD")
            return {"commit": commit, "uncommitted_changes": bool(changes)}
        # pip writes this when it installs from a git URL.
        origin = json.loads(
            metadata.distribution("lightning-uq").read_text("direct_url.json") or ""
        )
        if commit := origin.get("vcs_info", {}).get("commit_id"):
            return {"commit": commit, "uncommitted_changes": False}
    return {"commit": None, "uncommitted_changes": None}


def _git(checkout: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
    done = subprocess.run(command, capture_output=True, check=True, text=True, timeout=_GIT_SECONDS)
    return done.stdout.strip()
