"""Seeds torch for one block of code, and leaves the caller's random state as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*numbers: int) -> int:
    """Return a seed that follows from these numbers alone."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU's generator, and that of `device` if it is a GPU."""
    state = random_state(device)
    try:
        for generator in _generators(device):
            generator.manual_seed(seed)
        yield
    finally:
        set_random_state(state, device)


def random_state(device: torch.device | None) -> list[torch.Tensor]:
    """Return the state of the CPU's generator, and of that of `device` if it is a GPU."""
    return [generator.get_state() for generator in _generators(device)]


def set_random_state(state: list[torch.Tensor], device: torch.device | None) -> None:
    # Work that was saved on a GPU may go on without one, and the other way round.
    for generator, each in zip(_generators(device), state, strict=False):
        generator.set_state(each)


def _generators(device: torch.device | None) -> list[torch.Generator]:
    if device is None or device.type != "cuda":
        return [torch.default_generator]
    index = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[index]]
