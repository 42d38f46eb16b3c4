"""The `lightning-uq` command."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module

from lightning_uq.cli.parser import build_parser
from lightning_uq.errors import InputError, TrialError
from lightning_uq.runtime import logs
from lightning_uq.runtime.processes import PARENT_VARIABLE, exit_with_parent

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 1 if work failed, and 2 for a user's mistake."""
    parser = build_parser()
    arguments, extra = parser.parse_known_args(argv)
    # argparse stops collecting positional arguments at the first option.
    if hasattr(arguments, "words") and not any(word.startswith("-") for word in extra):
        arguments.words += extra
    elif extra:
        hint = ". Settings go without dashes, as key=value" if hasattr(arguments, "words") else ""
        parser.error(f"unrecognised arguments: {' '.join(extra)}{hint}")
    if parent := os.environ.pop(PARENT_VARIABLE, None):
        exit_with_parent(int(parent))

    try:
        with logs.log_to_stderr(logging.INFO), _exit_on_sigterm():
            # Imported late, so that `--help` and the file commands do not load the training code.
            module = import_module("lightning_uq.cli.file_commands")
            if not hasattr(module, arguments.command):
                module = import_module("lightning_uq.cli.commands")
            # A user's task or callback may print, and must not spoil the JSON.
            with redirect_stdout(sys.stderr if getattr(arguments, "json", False) else sys.stdout):
                text = getattr(module, arguments.command)(arguments)
            print(text)
    except (InputError, OSError, TrialError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrialError) else 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C: remove partial files, stop workers and cancel Slurm jobs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
