"""The `lightning-uq` command."""

import logging
import sys
from collections.abc import Sequence

from lightning_uq.cli.parser import build_parser
from lightning_uq.errors import DivergedError, InputError

__all__ = ["main"]


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 2 for a user's mistake."""
    parser = build_parser()
    arguments, extra = parser.parse_known_args(argv)
    # argparse stops collecting key=value at the first option.
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in extra):
        arguments.overrides += extra
    elif extra:
        hint = ". Settings go without dashes, as key=value" * hasattr(arguments, "overrides")
        parser.error(f"unrecognised arguments: {' '.join(extra)}{hint}")

    log, handler = logging.getLogger("lightning_uq"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        print(arguments.command(arguments))
    except (InputError, OSError, DivergedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, DivergedError) else 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0
