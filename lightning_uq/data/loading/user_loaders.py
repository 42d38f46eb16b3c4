"""What a module needs from a DataLoader that a user made, in place of the EventDataModule's."""

from collections.abc import Callable, Iterator, Sized
from copy import copy
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_uq.errors import InputError
from lightning_uq.runtime.progress import progress


class PreparedBatches:
    """A loader's batches as `prepare` makes them, up to `limit` in each pass over the loader."""

    def __init__(self, loader: Any, prepare: Callable[[Any], Any], limit: float) -> None:
        if isinstance(loader, Iterator) or not isinstance(loader, Sized):
            raise InputError(
                "this method reads the training data more than once, so it needs a DataLoader "
                "that has a length"
            )
        self._loader: Any = copy(loader)
        self._prepare, self._length = prepare, int(min(len(loader), limit))
        if hasattr(self._loader, "_iterator"):
            # Persistent workers would be shared with the epoch that is under way.
            self._loader._iterator = None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        batches = map(self._prepare, islice(self._loader, self._length))
        bar = progress(batches, label="reading the training data", unit="batch", total=len(self))
        return (batch for batch in bar if batch is not None)


def bootstrap_weights(event: Tensor, seed: int) -> Tensor:
    """Return how often each item's event is in one member's resample: a fixed Poisson(1) count."""
    events, rows = event.unique(return_inverse=True)
    counts = [np.random.default_rng([seed, abs(each)]).poisson() for each in events.tolist()]
    return torch.tensor(counts, device=event.device)[rows]
