"""Memory at ten times the events, random reads from the store, and a bootstrap epoch's cost.

    python -m benchmarks.scale [events of the larger set]

The sets repeat the bundled `multi` events. The larger takes about 3 GB of temporary disk.
"""

import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from lightning_uq.data import open_events, sample_path, write_events
from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.runtime.files import read_json

READS, ROUNDS = 5000, 5


def config_for(store: Path, *more: str):
    settings = [f"data.path={store}", f"output={store.with_suffix('')}", "wandb.mode=disabled"]
    return load_config("mpv", [*settings, "trainer.max_epochs=1", *more])


def reads_a_second(store: Path) -> float:
    events = open_events(store)
    entries = np.random.default_rng(0).integers(len(events), size=READS).tolist()
    began = time.perf_counter()
    for entry in entries:
        events[entry]
    return READS / (time.perf_counter() - began)


def build_graphs(store: Path) -> None:
    build_data(config_for(store))


def train_and_test(store: Path) -> None:
    fit(config_for(store))


def measured(step, store: Path) -> tuple[object, float, float]:
    """Run a step. Return its result, its seconds, and the peak MB of this process or any worker."""
    began = time.perf_counter()
    result = step(store)
    seconds = time.perf_counter() - began
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, seconds, max(usage.ru_maxrss for usage in usages) / 1024


def in_new_process(step, store: Path) -> tuple[object, float, float]:
    # A spawned process would start with this one's peak memory as its own.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measured, step, store).result()


def bootstrap_ratio(store: Path) -> float:
    def epoch_seconds(method: str, seed: int) -> float:
        run = fit(config_for(store, f"method={method}", "ensemble.size=1", f"seed={seed}"))
        return read_json(run.path / "members" / "0" / "network.json")["seconds"]

    return statistics.median(
        epoch_seconds("bootstrap_ensemble", seed) / epoch_seconds("naive_ensemble", seed)
        for seed in range(1, ROUNDS + 1)
    )


def main() -> None:
    larger = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    sample, sizes = list(open_events(sample_path("multi"))), (larger // 10, larger)
    with TemporaryDirectory() as scratch:
        stores = [Path(scratch) / f"{size}.h5" for size in sizes]
        for store, size in zip(stores, sizes, strict=True):
            write_events(store, islice(cycle(sample), size))
        rows = []
        for step in (reads_a_second, build_graphs, train_and_test):
            results, seconds, peaks = zip(*(in_new_process(step, s) for s in stores), strict=True)
            rows.append([step.__name__, *results, *seconds, *peaks, peaks[1] / peaks[0]])
        ratio = bootstrap_ratio(stores[0])
    headings = [f"{name}, {size:,}" for name in ("Result", "Seconds", "MB") for size in sizes]
    print(tabulate(rows, ["Step", *headings, "MB ratio"], floatfmt=[".0f"] * 7 + [".2f"]))
    print(f"\nA bootstrap epoch takes {ratio:.2f} times an ordinary one.")


if __name__ == "__main__":
    main()
