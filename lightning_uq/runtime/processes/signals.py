"""Makes SIGTERM end a command, whatever the command is doing."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_GRACE_SECONDS = 10.0
_WATCHDOG = Path(__file__).with_name("watchdog.py")

_is_watched = False


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C: remove partial files, stop workers and cancel Slurm jobs.

    Python runs no handler until a call into Numba or NumPy returns. So a second process hears of
    the signal too, and kills this one if it has not left the block in time.
    """
    global _is_watched
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    command = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), str(_GRACE_SECONDS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
    ) as watchdog:
        assert watchdog.stdin
        os.set_blocking(watchdog.stdin.fileno(), False)
        # The interpreter writes each signal's number here at once, without needing the GIL.
        wakeup = signal.set_wakeup_fd(watchdog.stdin.fileno(), warn_on_full_buffer=False)
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        _is_watched = True
        try:
            yield
        finally:
            _is_watched = False
            signal.signal(signal.SIGTERM, handler)
            signal.set_wakeup_fd(wakeup)
            watchdog.kill()


def _leave_watchdog() -> None:
    """A signal to a forked child, such as a DataLoader's worker, is not one to the command."""
    if _is_watched:
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_leave_watchdog)


@contextmanager
def postponed_signals() -> Iterator[None]:
    """Run the handlers of Ctrl-C and SIGTERM after the block, and not inside it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in received:
            signal.raise_signal(each)
