"""A process that makes calls for its parent, one at a time, and ends when the parent does.

Pools from libraries hide which process runs a call and how it died. A rank needs the first, and a
report on a failed trial needs the second.
"""

import atexit
import gc
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from lightning_uq.errors import TrialError
from lightning_uq.runtime import logs
from lightning_uq.runtime.processes import exit_with_parent
from lightning_uq.runtime.processes.provenance import COMMAND_VARIABLE, command_line

_GRACE_SECONDS = 30


class Worker:
    """A worker process, seen from its parent. `connection` becomes readable when a call ends."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.connection, theirs = Pipe()
        arguments = (theirs.fileno(), os.getpid(), logs.LOGGER.getEffectiveLevel())
        inherited = {"PYTHONPATH": os.pathsep.join(sys.path), COMMAND_VARIABLE: command_line()}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
                env={**os.environ, **inherited, **env},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                # Standard output is for the parent's results.
                stdout=2,
                # Ctrl-C is the parent's to handle, and a group can be stopped whole.
                process_group=0,
            )

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        # If the process has died, `result` raises an error that says how.
        with suppress(ConnectionError):
            _send(self.connection, (function, arguments))

    def result(self) -> Any:
        try:
            value, error = self.connection.recv()
        except (EOFError, ConnectionError):
            raise TrialError(_exit_reason(self._process.wait())) from None
        if error:
            raise error
        return value

    def close(self, *, graceful: bool = False) -> None:
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS if graceful else 0)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _send(connection: Connection, message: Any) -> None:
    # `send` would put tensors in shared memory, which only multiprocessing's own children can open.
    connection.send_bytes(pickle.dumps(message))


def _exit_reason(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed, as happens when memory runs out"
    how = f"on {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
    return f"its process ended {how}"


def _serve(connection: Connection) -> None:
    is_first = True
    # Reading the first call imports its modules, whose objects need never be collected.
    gc.disable()
    while True:
        try:
            function, arguments = connection.recv()
        except (EOFError, ConnectionError):
            return
        if is_first:
            is_first = False
            gc.freeze()
            # Triton reports objects that are still there at exit as leaks.
            atexit.register(gc.unfreeze)
            gc.enable()
        answer: tuple[Any, Exception | None]
        try:
            answer = function(*arguments), None
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            answer = None, error
        _send(connection, answer)


if __name__ == "__main__":
    descriptor, parent, level = map(int, sys.argv[1:])
    exit_with_parent(parent)
    os.set_inheritable(descriptor, False)
    with logs.log_to_stderr(level):
        _serve(Connection(descriptor))
