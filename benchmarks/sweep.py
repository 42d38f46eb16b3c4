"""The time of `make sweep TASK=mpv` just after the install, against another checkout's.

python -m benchmarks.sweep OTHER_CHECKOUT [key=value ...]
"""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

COMPARED = ("method", "accuracy", "nll")


def sweep(checkout: Path, overrides: list[str]) -> tuple[float, list[list[str]]]:
    """Return the seconds and the results of a sweep with no cached input or compiled code."""
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "lightning_uq", "sweep", "sweeps/mpv.yaml", *overrides]
        env = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": f"{scratch}/numba"}
        began = time.perf_counter()
        subprocess.run(
            [*command, f"output={scratch}/runs", "wandb.mode=offline"],
            cwd=checkout,
            env=env,
            stdout=sys.stderr,
            check=True,
        )
        seconds = time.perf_counter() - began
        with Path(scratch, "runs", "results.csv").open() as table:
            return seconds, [[row[name] for name in COMPARED] for row in csv.DictReader(table)]


def main(other: str, *overrides: str) -> None:
    checkouts = Path(other).resolve(), Path(__file__).resolve().parents[1]
    (before, theirs), (now, ours) = (sweep(each, list(overrides)) for each in checkouts)
    rows = [[checkouts[0], before, 1.0], [checkouts[1], now, before / now]]
    print(tabulate(rows, ["Checkout", "Seconds", "Speed"], floatfmt=".2f"))
    print(f"Accuracy and NLL: {'the same' if ours == theirs else 'different'}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
