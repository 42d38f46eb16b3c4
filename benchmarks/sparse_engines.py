"""The sparse engines side by side, on Geant4 events, with the building of maps included.

    python -m benchmarks.sparse_engines [--device cuda] [--events 8] [--rounds 7] [--cpu-time]

Times are medians over interleaved rounds. Each peak of memory comes from a process of its own.
On a busy machine, use `--cpu-time`, which runs one thread and counts only its own time.
"""

import os

# MinkowskiEngine's best setting. With more threads here it is several times slower.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tabulate import tabulate
from tqdm import trange

from lightning_uq.data import open_events, sample_path
from lightning_uq.networks.modes import dropout_on
from lightning_uq.networks.resnet import ResNet, ResNetConfig
from lightning_uq.networks.uresnet import UResNet, UResNetConfig
from lightning_uq.sparse.engines import numba as numba_engine
from lightning_uq.sparse.engines.numba import kernels, norms
from lightning_uq.sparse.layers import Convolution, DownConvolution, UpConvolution
from lightning_uq.sparse.tensor import SparseTensor, sparse_tensor

PASSES = 20
SIZE = {"filters": 16, "blocks": 2, "dropout": 0.5, "residual_dropout": False}
NETWORKS = {
    "UResNet": lambda: UResNet(5, UResNetConfig(depth=5, **SIZE)),
    "encoder": lambda: ResNet(5, ResNetConfig(depth=7, pooling="last_mean", **SIZE)),
}


@dataclass
class Case:
    kind: str
    engine: str
    events: int
    device: str
    mixed: bool = False

    def __post_init__(self) -> None:
        events = open_events(sample_path("multi"))[: self.events]
        columns = [
            np.concatenate([getattr(e, name) for e in events]) for name in ("coords", "energy")
        ]
        image = np.repeat(np.arange(len(events)), [len(event) for event in events])
        self.coords, self.energy, self.image = (
            torch.from_numpy(c).to(self.device) for c in (*columns, image)
        )
        torch.manual_seed(0)
        self.network = NETWORKS[self.kind]().to(self.device)

    def images(self) -> SparseTensor:
        values, levels = self.energy[:, None], len(self.network.encoder)
        return sparse_tensor(
            self.coords, self.image, values, images=self.events, engine=self.engine, levels=levels
        )

    def set_mode(self, *, training: bool) -> None:
        # A Trainer does not set it for every batch either.
        if self.network.training != training:
            self.network.train(training)

    def step(self) -> None:
        self.set_mode(training=True)
        self.network.zero_grad()
        with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed):
            logits = self.network(self.images())
        logits.float().square().mean().backward()

    @torch.no_grad()
    def infer(self) -> None:
        self.set_mode(training=False)
        with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed):
            self.network(self.images())

    @torch.no_grad()
    def sample(self, *, shared: bool) -> None:
        with dropout_on(self.network):
            if not shared:
                for _ in range(PASSES):
                    self.network(self.images())
                return
            images = self.images()
            encoding = self.network.before_dropout(images)
            for _ in range(PASSES):
                self.network.from_dropout(encoding, images)


# The functions that the numba engine's profile times. All else is "other".
PARTS = {
    "Convolution": [(kernels, "convolve"), (kernels, "transpose")],
    "Weight gradient": [(kernels, "weight_gradient")],
    "Norm": [(norms, "normalise"), (norms, "gradients"), (norms, "draw")],
    "Maps": [(Case, "images"), (numba_engine, "neighbour_maps"), (numba_engine, "parent_maps")],
}
Clock = Callable[[], float]


def median_seconds(
    jobs: dict[str, Callable[[], object]], rounds: int, clock: Clock = time.perf_counter
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in trange(rounds + 1, leave=False, disable=None):
        for name, job in jobs.items():
            began = clock()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(clock() - began)
    # The first round compiles and warms up.
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def profile(job: Callable[[], object], rounds: int, clock: Clock) -> dict[str, float]:
    """Return the median milliseconds that the numba engine spends on each part of a job."""
    runs: list[Counter[str]] = []

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = clock()
            result = function(*arguments)
            runs[-1][part] += clock() - began
            return result

        return call

    with ExitStack() as patches:
        for part, functions in PARTS.items():
            for owner, name in functions:
                patches.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        for _ in range(rounds):
            runs.append(Counter())
            timed("Other", job)()
            runs[-1]["Other"] -= sum(runs[-1][part] for part in PARTS)
    return {part: 1000 * statistics.median(run[part] for run in runs) for part in [*PARTS, "Other"]}


def step_flops(kind: str, events: int, device: str) -> float:
    """Count a step's convolution FLOPs: 2 for each pair and weight, in each of 3 products."""
    case, flops = Case(kind, "torch", events, device), []

    def count(layer: torch.nn.Module, inputs: tuple, _: object) -> None:
        sites = inputs[1]
        pairs = (
            len(sites.neighbours.inputs.rows) if isinstance(layer, Convolution) else len(sites.keys)
        )
        flops.append(6 * pairs * layer.kernel[0].numel())

    for layer in case.network.modules():
        if isinstance(layer, Convolution | DownConvolution | UpConvolution):
            layer.register_forward_hook(count)
    case.infer()
    return sum(flops)


def _peak_bytes(kind: str, engine: str, events: int, device: str, mixed: bool = False) -> int:
    Case(kind, engine, 1, device, mixed).step()
    case = Case(kind, engine, events, device, mixed)
    if device == "cuda":
        case.step()
        return torch.cuda.max_memory_allocated()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    # Linux starts its record of the highest resident size afresh.
    Path("/proc/self/clear_refs").write_text("5")
    case.step()
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0]) - pages * resource.getpagesize()


def peak_megabytes(case: Case) -> float:
    # Freed blocks go back to the system, so the resident size follows what is really in use.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    context = get_context("forkserver")
    context.set_forkserver_preload([ResNet.__module__, numba_engine.__name__])
    with ProcessPoolExecutor(1, context) as pool:
        arguments = case.kind, case.engine, case.events, case.device, case.mixed
        return pool.submit(_peak_bytes, *arguments).result() / 1e6


def compare(kind: str, cases: dict[str, Case], rounds: int, clock: Clock) -> None:
    first = next(iter(cases.values()))
    square = torch.randn(2048, 2048, device=first.device)
    jobs = {name: case.step for name, case in cases.items()} | {"gemm": lambda: square @ square}
    step = median_seconds(jobs, rounds, clock)
    infer = median_seconds({name: case.infer for name, case in cases.items()}, rounds, clock)
    ideal = step["gemm"] * step_flops(kind, first.events, first.device) / (2 * 2048**3)
    base = next(iter(cases))
    rows = [
        (name, 1000 * step[name], step[base] / step[name], 1000 * infer[name],
         infer[base] / infer[name], peak_megabytes(case), 100 * ideal / step[name])
        for name, case in cases.items()
    ]  # fmt: skip
    headings = [kind, "Step ms", "Speed", "Inference ms", "Speed", "Peak MB", "% of GEMM rate"]
    print(tabulate(rows, headings, floatfmt=".1f"), end="\n\n", flush=True)
    if case := cases.get("numba"):
        parts = [
            {"numba, ms": name} | profile(job, rounds, clock)
            for name, job in (("Step", case.step), ("Inference", case.infer))
        ]
        print(tabulate(parts, "keys", floatfmt=".1f"))
        best = step[base] / ideal, 3 * infer[base] / ideal
        print(
            f"\nWith convolutions at the GEMM rate and all else free, the speeds would be "
            f"{best[0]:.1f} and {best[1]:.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--events", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.cpu_time:
        torch.set_num_threads(1)
    tuned = "numba" if options.device == "cpu" else "triton"
    engines = ["minkowski"] if tuned == "numba" and find_spec("MinkowskiEngine") else []
    make = partial(Case, events=options.events, device=options.device)
    for kind in NETWORKS:
        cases = {engine: make(kind, engine) for engine in [*engines, "torch", tuned]}
        if tuned == "triton":
            cases["triton, bf16"] = make(kind, tuned, mixed=True)
        compare(kind, cases, options.rounds, clock)
        jobs = {
            str(shared): partial(cases[tuned].sample, shared=shared) for shared in (False, True)
        }
        passes = median_seconds(jobs, 3, clock)
        print(
            f"{PASSES} MC passes: {passes['False'] / passes['True']:.2f}× as fast as plain ones\n"
        )

    small, large = make("UResNet", tuned), make("UResNet", tuned, events=10 * options.events)
    step = median_seconds({"small": small.step, "large": large.step}, options.rounds, clock)
    print(
        f"At {len(large.energy) / len(small.energy):.1f}× the voxels, a step takes "
        f"{step['large'] / step['small']:.1f}× the time and "
        f"{peak_megabytes(large) / peak_megabytes(small):.1f}× the memory"
    )


if __name__ == "__main__":
    main()
