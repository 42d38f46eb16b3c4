"""Locks between processes, on any file system, that a killed holder does not keep."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from lightning_uq.errors import InputError, TrialError
from lightning_uq.runtime.files.failed_writes import WriteError

# Without flock, a holder touches its lock file, and is taken for dead after this long without.
_LEASE_SECONDS = 40.0
_QUIET_WAIT_SECONDS = 30.0

_log = logging.getLogger(__name__)


def lock_at(path: Path) -> BaseFileLock:
    """Return a lock that uses flock, or a lease where the file system has no flock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=path.parent, prefix=".partial-") as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            beat = _LEASE_SECONDS / 8
            return SoftFileLease(
                f"{path}.lease", lease_duration=_LEASE_SECONDS, heartbeat_interval=beat
            )
    return FileLock(path)


def wait_for(lock: BaseFileLock, folder: Path) -> None:
    """Acquire the lock that guards the making of `folder`, and say so if that takes long."""
    try:
        lock.acquire(timeout=_QUIET_WAIT_SECONDS)
    except Timeout:
        _log.info(
            f"Waiting for another process, which is making {folder}. If this goes on and none is "
            f"running on any host, delete {lock.lock_file}"
        )
        lock.acquire()


def is_lost(lock: BaseFileLock) -> bool:
    """Whether this is a lease that another process took over while this one was suspended."""
    if not isinstance(lock, SoftFileLease):
        return False
    with suppress(FileNotFoundError):
        return str(lock.token) not in Path(lock.lock_file).read_text()
    return True


def check_held(lock: BaseFileLock, path: Path) -> None:
    if is_lost(lock):
        raise TrialError(
            f"another process took over {path}, since this one did not answer for "
            f"{_LEASE_SECONDS:g} s. Run the command again."
        )


@contextmanager
def locked_or_refused(output: Path) -> Iterator[None]:
    """Hold a lock beside `output`, and leave no file behind. Refuse if it is taken."""
    try:
        lock = lock_at(output.with_name(f".lock-{output.name[:100]}"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not isinstance(lock, SoftFileLease):
                raise
            _log.info(f"Waiting to see if the process that locked {output} is still alive.")
            lock.acquire(timeout=1.25 * _LEASE_SECONDS)
    except Timeout:
        raise InputError(
            f"another command is writing {output}. Choose another output. If none is running on "
            f"any host, delete {lock.lock_file}"
        ) from None
    except OSError as error:
        raise WriteError.of(output, error) from error
    try:
        yield
    finally:
        if not isinstance(lock, SoftFileLease):
            # Before the release: filelock then sees that it has locked a deleted file, and retries.
            with suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()
