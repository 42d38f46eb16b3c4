"""Worker processes that never outlive the process that started them."""

import os
import signal
import threading
import time

# A launcher puts its process id here, for commands that another program starts on its behalf.
PARENT_VARIABLE = "LIGHTNING_UQ_PARENT"

_WATCH_SECONDS = 0.2


def thread_limits(threads: int) -> dict[str, str]:
    """Return the environment variables that limit a process to this many threads."""
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "NUMBA")}
    return limits | {"OPENBLAS_NUM_THREADS": "1"}


def exit_with_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        leads_group = os.getpgrp() == os.getpid()
        os.kill(0 if leads_group else os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
