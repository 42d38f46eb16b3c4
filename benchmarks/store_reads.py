"""Events read from a store each second, beside an earlier commit that reads the same file.

    python -m benchmarks.store_reads [commit]

The store repeats that commit's bundled `multi` events. The two take turns, in CPU time.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

ROOT = Path(__file__).parents[1]
EVENTS, READS, ROUNDS = 3000, 200, 15

WRITE = f"""
import sys
from itertools import cycle, islice
from lightning_uq.data import open_events, sample_path, write_events
write_events(sys.argv[1], islice(cycle(open_events(sample_path("multi"))[:]), {EVENTS}))
"""
READ = f"""
import random, sys, time
from lightning_uq.data import open_events
events = open_events(sys.argv[1])
for line in sys.stdin:
    order, turn = line.split()
    entries = range(int(turn) * {READS}, (int(turn) + 1) * {READS})
    if order == "random":
        entries = random.Random(turn).sample(range({EVENTS}), {READS})
    began = time.process_time()
    for entry in entries:
        events[entry]
    print({READS} / (time.process_time() - began), flush=True)
"""


def start(code: str, checkout: Path, store: Path) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, store],
        env=os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def rate(reader: subprocess.Popen, order: str, turn: int) -> float:
    print(order, turn, file=reader.stdin, flush=True)
    return float(reader.stdout.readline())


def main() -> None:
    commit = sys.argv[1] if len(sys.argv) > 1 else "e4ae95f"
    archive = subprocess.check_output(["git", "archive", commit, "lightning_uq"], cwd=ROOT)
    rows = []
    with TemporaryDirectory() as scratch:
        earlier, store = Path(scratch), Path(scratch) / "events.h5"
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        start(WRITE, earlier, store).communicate()
        with start(READ, earlier, store) as old, start(READ, ROOT, store) as new:
            for order in ("random", "sequential"):
                rates = [(rate(old, order, n), rate(new, order, n)) for n in range(ROUNDS)]
                medians = map(statistics.median, zip(*rates, strict=True))
                rows.append([order, *medians, statistics.median(b / a for a, b in rates)])
    print(tabulate(rows, ["Order", commit, "Now", "Ratio"], floatfmt=["", ".0f", ".0f", ".2f"]))


if __name__ == "__main__":
    main()
