"""Kernel maps as lists of input and output rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse.keys import neighbour_table
from lightning_uq.sparse.sites import KeyedSites


@dataclass(frozen=True)
class Pairs:
    """Offset k joins rows `inputs[i]` and `outputs[i]`, for i in `range(*starts[k : k + 2])`.

    Within an offset, both lists rise.
    """

    inputs: Tensor
    outputs: Tensor
    starts: Tensor
    input_rows: int
    output_rows: int

    def transposed(self) -> "Pairs":
        return Pairs(self.outputs, self.inputs, self.starts, self.output_rows, self.input_rows)


class PairedSites(KeyedSites[Pairs]):
    def _map_neighbours(self) -> Pairs:
        table = neighbour_table(self.keys)
        found = table >= 0
        sites = len(self.keys)
        return Pairs(table[found], found.nonzero()[:, 1], _starts(found.sum(dim=1)), sites, sites)

    def _map_parents(self, parent: Tensor, corner: Tensor, parents: int) -> tuple[Pairs, Pairs]:
        children = stable_order(corner.to(torch.uint8))
        starts = _starts(corner.bincount(minlength=8))
        down = Pairs(children, parent[children], starts, len(parent), parents)
        return down, down.transposed()


def stable_order(values: Tensor) -> Tensor:
    # NumPy counts bytes and merges sorted runs, up to ten times as fast as torch sorts them.
    if values.is_cpu:
        return torch.from_numpy(np.argsort(values.numpy(), kind="stable"))
    return values.argsort(stable=True)


def _starts(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(dim=0), (1, 0)).cpu()
