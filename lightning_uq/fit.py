"""`python -m lightning_uq.fit`, the same as `lightning-uq fit`."""

import sys

from lightning_uq.cli import main

if __name__ == "__main__":
    sys.exit(main(["fit", *sys.argv[1:]]))
