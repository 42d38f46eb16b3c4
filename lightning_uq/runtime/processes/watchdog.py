"""A script that kills its parent if that outlives a SIGTERM. `signals.py` starts it.

It reads the numbers of the parent's signals from standard input. It imports nothing of the
package, and so starts in milliseconds.
"""

import os
import signal
import sys
import time


def watch(parent: int, grace_seconds: float) -> None:
    # A batch system signals every process of a job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while signal.SIGTERM not in (numbers := os.read(0, 256)):
        if not numbers:
            return
    deadline = time.monotonic() + grace_seconds
    while os.getppid() == parent:
        if time.monotonic() > deadline:
            os.kill(parent, signal.SIGKILL)
            print(f"killed: still busy {grace_seconds:g} s after SIGTERM", file=sys.stderr)
            return
        time.sleep(0.05)


if __name__ == "__main__":
    watch(int(sys.argv[1]), float(sys.argv[2]))
