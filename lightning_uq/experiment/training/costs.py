"""The time and memory that a step takes."""

import gc
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch.autograd.profiler import profile

_SILENT = "6"


@dataclass
class Cost:
    """The first step gives the memory. It also compiles kernels, so only later ones are timed.

    Attributes:
        peak_bytes: The most that tensors held at once, weights included.
        seconds: Of the timed steps.
        steps: How many were timed. A short batch counts in proportion.
    """

    peak_bytes: int | None = None
    seconds: float = 0
    steps: float = 0


class Meter:
    """Adds to a cost, or with None does nothing."""

    def __init__(self, module: torch.nn.Module, cost: Cost | None) -> None:
        self._module, self._cost = module, cost

    @contextmanager
    def step(self, share: float = 1) -> Iterator[None]:
        cost, device = self._cost, next(self._module.parameters()).device
        if cost is None or torch.autograd._profiler_enabled():
            yield
        elif cost.peak_bytes is not None:
            began = time.perf_counter()
            yield
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            cost.seconds += time.perf_counter() - began
            cost.steps += share
        elif device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            yield
            cost.peak_bytes = torch.cuda.max_memory_allocated(device)
        else:
            # Only the profiler hears of the CPU's allocations.
            os.environ.setdefault("KINETO_LOG_LEVEL", _SILENT)
            with _keeping_garbage(), profile(profile_memory=True) as session:
                yield
            weights = sum(value.nbytes for value in self._module.state_dict().values())
            cost.peak_bytes = weights + _highest_level(session.kineto_results.events())


@contextmanager
def _keeping_garbage() -> Iterator[None]:
    """The profiler warns when an earlier trial's tensors are freed in the midst of a step."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _highest_level(events: Iterable[Any]) -> int:
    changes = [(each.start_ns(), each.nbytes()) for each in events if each.name() == "[memory]"]
    return max(accumulate(size for _, size in sorted(changes)), default=0)
