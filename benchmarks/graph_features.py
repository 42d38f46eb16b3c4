"""The time to build an event's graph, beside the distance matrices of the direct method.

python -m benchmarks.graph_features [data file]
"""

import statistics
import sys
import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy.spatial.distance import cdist
from tabulate import tabulate

from lightning_uq.data import open_events, sample_path
from lightning_uq.data.inputs.graphs.build import GraphConfig, build_graph
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data

ROUNDS = 3


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else sample_path("multi")
    events, config = list(open_events(path)), GraphConfig()
    nodes = [build_graph(event, config).particle for event in events]

    def distance_matrices() -> None:
        for event, rows in zip(events, nodes, strict=True):
            for a, b in combinations([event.coords[event.particle == row] for row in rows], 2):
                cdist(a, b).argmin()

    def cached(cache: str):
        settings = [f"data.path={path}", f"data.cache={cache}", "data.cache_workers=1"]
        return build_data(load_config("mpv", settings)).dataset

    def fill_cache() -> None:
        with TemporaryDirectory() as cache:
            cached(cache)

    with TemporaryDirectory() as cache:
        dataset = cached(cache)
        batches = [range(len(events))[first : first + 32] for first in range(0, len(events), 32)]
        jobs = {
            "closest pairs alone, by distance matrices": distance_matrices,
            "all features": lambda: [build_graph(event, config) for event in events],
            "hash, read, all features and write the cache": fill_cache,
            "augmented batches from the cache": lambda: [dataset.batch(b, b) for b in batches],
        }
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for _ in range(ROUNDS):
            for name, job in jobs.items():
                began = time.perf_counter()
                job()
                times[name].append(1000 * (time.perf_counter() - began) / len(events))
    medians = {name: statistics.median(values) for name, values in times.items()}
    baseline = next(iter(medians.values()))
    rows = [(name, ms, baseline / ms) for name, ms in medians.items()]
    print(tabulate(rows, ["Work", "ms an event", "Times faster"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
