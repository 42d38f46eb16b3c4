"""`python -m lightning_uq COMMAND`."""

import sys

from lightning_uq.cli import program

if __name__ == "__main__":
    sys.exit(program())
