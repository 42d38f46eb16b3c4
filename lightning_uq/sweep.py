"""`python -m lightning_uq.sweep`, the same as `lightning-uq sweep`."""

import sys

from lightning_uq.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
