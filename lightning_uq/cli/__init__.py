"""The `lightning-uq` command."""

import logging
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path

from lightning_uq.cli import startup
from lightning_uq.cli.parser import build_parser
from lightning_uq.errors import InputError, TrialError
from lightning_uq.runtime import logs
from lightning_uq.runtime.processes import PARENT_VARIABLE, exit_with_parent
from lightning_uq.runtime.processes.provenance import running_command
from lightning_uq.runtime.processes.signals import exit_on_sigterm

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 1 if work failed, and 2 for a user's mistake."""
    return _run(argv, nullcontext)


def _run(argv: Sequence[str] | None, importing: Callable[[], AbstractContextManager[None]]) -> int:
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

    words = [parser.prog, *(sys.argv[1:] if argv is None else argv)]
    try:
        with logs.log_to_stderr(logging.INFO), exit_on_sigterm(), running_command(words):
            with startup.without_collections() if argv is None else nullcontext(), importing():
                command = _load(arguments)
            # A user's task or callback may print, and must not spoil the JSON.
            with redirect_stdout(sys.stderr if getattr(arguments, "json", False) else sys.stdout):
                text = command(arguments)
            print(text)
    except (InputError, OSError, TrialError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrialError) else 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def program() -> int:
    """Run `main` as the whole of a process, which is what the `lightning-uq` script does."""
    # A production runs `predict` thousands of times. Other commands run more of a user's code.
    if sys.argv[1:2] != ["predict"]:
        return main()
    exit_with = startup.exit_without_teardown()
    exit_with(status := _run(None, startup.without_unused_modules))
    return status


def _load(arguments: Namespace) -> Callable[[Namespace], str]:
    """Import a command late, so that `--help` and the file commands load no training code."""
    from lightning_uq.runtime.files import check_unchanged, stamp_of

    writes_one_file = arguments.command in ("predict", "prepare")
    output = Path(arguments.output).expanduser() if writes_one_file else None
    before = stamp_of(output) if output else None
    module = import_module("lightning_uq.cli.file_commands")
    if not hasattr(module, arguments.command):
        module = import_module("lightning_uq.cli.commands")
    # The import takes seconds, in which a command that began at the same time may finish.
    if output and not output.is_dir():
        check_unchanged(output, before)
    return getattr(module, arguments.command)
