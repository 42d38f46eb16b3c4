"""Kernel maps whose pairs of rows lie in blocks of one size, so that one `bmm` serves all offsets.

The pairs of an offset fill the slots of one or more blocks. The rest of its last block is zeros.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_uq.sparse.engines.pairs import stable_order
from lightning_uq.sparse.engines.torch.levels import FIRST_CORNER, Links, upload
from lightning_uq.sparse.keys import CENTRE

# More blocks waste fewer slots, but each needs a copy of its offset's weights.
_BLOCKS = 64
# Up to this many sites, one block for each offset wastes little, and saves three launches.
_MOST_UNSPLIT = 1024
# Tensor cores need sides that are multiples of this.
_ALIGNMENT = 8
# All maps are sorted at once, with a map's number above the bits of a slot or a row.
_MAP_SHIFT = 40
_LOW_BITS = 2**_MAP_SHIFT - 1


@dataclass(frozen=True)
class Side:
    """The input or the output rows of a map.

    Attributes:
        count: The number of rows.
        rows: Each pair's row, in the order of the slots.
        slots: Each pair's slot, in the order of the rows.
        starts: Where each row begins in `slots`.
    """

    count: int
    rows: Tensor
    slots: Tensor
    starts: Tensor

    def sum(self, blocks: Tensor) -> Tensor:
        """Add up `[blocks, slots, channels]` into `[rows, channels]`."""
        return _sum_rows(blocks.flatten(0, 1), self.slots, self.starts)


@dataclass(frozen=True)
class KernelMap:
    """The pairs of input and output rows of one convolution.

    Attributes:
        pairs_before: For each slot, how many pairs lie in earlier ones.
        blocks: The numbers of the blocks, from 0.
        offsets: Each block's offset.
        first_blocks: Each offset's first block.
    """

    inputs: Side
    outputs: Side
    pairs_before: Tensor
    blocks: Tensor
    offsets: Tensor
    first_blocks: Tensor

    def transposed(self) -> "KernelMap":
        return replace(self, inputs=self.outputs, outputs=self.inputs)

    def gather(self, values: Tensor, side: Side) -> Tensor:
        """Spread one side's `[rows, channels]` over `[blocks, slots, channels]`."""
        gathered = _sum_rows(values, side.rows, self.pairs_before)
        return gathered.view(len(self.blocks), -1, values.shape[1])

    def weights(self, kernel: Tensor) -> Tensor:
        """Return the weights of each block, from those of each offset or of each block."""
        return kernel if len(self.blocks) == len(kernel) else kernel.index_select(0, self.offsets)

    def sum_by_offset(self, by_block: Tensor) -> Tensor:
        if len(self.blocks) == len(self.first_blocks):
            return by_block
        sums = _sum_rows(by_block.flatten(1), self.blocks, self.first_blocks)
        return sums.view(-1, *by_block.shape[1:])


@dataclass(frozen=True)
class Level:
    """A level's sorted keys, its 3³ map, and the map down to the next level if there is one."""

    keys: Tensor
    neighbours: KernelMap
    down: KernelMap | None


class _Layout:
    """Where one map's pairs go, worked out on the host from the number of pairs at each offset."""

    def __init__(self, counts: np.ndarray, *, split: bool) -> None:
        self.pairs, size = int(counts.sum()), max(int(counts.max()), 1)
        if split and size > _MOST_UNSPLIT:
            size = -(-self.pairs // _BLOCKS)
        size += -size % _ALIGNMENT
        blocks = np.maximum(-(-counts // size), 1)
        self.slots = int(blocks.sum()) * size
        self.offsets = np.repeat(np.arange(len(counts)), blocks)
        self.first_blocks = blocks.cumsum() - blocks
        self.first_slots = self.first_blocks * size


def mapped_levels(links: Links) -> list[Level]:
    """Build the maps of all levels, without waiting for the device."""
    counts, device = links.counts, links.keys.device
    sizes = counts[CENTRE].tolist()
    # Map 2n leads from level n to itself, and map 2n + 1 to the next level.
    layouts = [
        layout
        for own in counts.T
        for layout in (
            _Layout(np.concatenate([own[:FIRST_CORNER], own[CENTRE - 1 :: -1]]), split=True),
            _Layout(own[FIRST_CORNER:], split=False),
        )
    ]
    count, lengths = len(layouts), [layout.pairs for layout in layouts]
    places, rows = _pairs(links, layouts)
    slots = places & _LOW_BITS
    # One long sort is quicker than two, so the output rows follow the input rows.
    by_row = rows + (places - slots)
    by_row[1].add_(count << _MAP_SHIFT)
    order = stable_order(by_row.flatten())

    # These lists have the inputs of all maps, then their outputs, and last their slots.
    ends = [*np.repeat(sizes, 2).tolist(), 0]
    extents = [*ends[:-1], *ends[1:], *(layout.slots for layout in layouts)]
    numbers = torch.cat([by_row.take(order), places + (2 * count << _MAP_SHIFT)])
    starts = _starts(numbers, 3 * lengths, extents)
    columns = (each.split(2 * lengths) for each in (rows.flatten(), slots.repeat(2).take(order)))
    sides = list(map(Side, extents, *columns, starts))

    tables = [
        table
        for each in layouts
        for table in (np.arange(len(each.offsets)), each.offsets, each.first_blocks)
    ]
    uploaded = upload(np.concatenate(tables), device).split([len(table) for table in tables])
    maps = [
        KernelMap(sides[n], sides[count + n], starts[2 * count + n], *uploaded[3 * n : 3 * n + 3])
        for n in range(count - 1)
    ]
    return [
        Level(links.keys[n, :size], maps[2 * n], maps[2 * n + 1] if n + 1 < len(sizes) else None)
        for n, size in enumerate(sizes)
    ]


def _pairs(links: Links, layouts: list[_Layout]) -> tuple[Tensor, Tensor]:
    """Return every pair's map and slot as one sorted number, and its rows `[2, pairs]`."""
    counts, voxels, device = links.counts, links.keys.shape[1], links.keys.device
    found = links.found.flatten().nonzero_static(size=int(counts.sum())).flatten()
    # The links come by kind and then by level, so those that have a mirror image come first.
    mirrored = int(counts[:CENTRE].sum())
    firsts = [each.first_slots + (n << _MAP_SHIFT) for n, each in enumerate(layouts)]
    near, corners = np.column_stack(firsts[::2]), np.column_stack(firsts[1::2])
    own = np.vstack([near[:FIRST_CORNER], corners])
    mirror = near[::-1][: len(own)]
    earlier = counts.cumsum() - counts.ravel()
    places = _repeated([own.ravel() - earlier, mirror.ravel() - earlier], counts.ravel(), device)
    places += torch.arange(len(found), device=device)
    rows = torch.stack([found % voxels, links.targets.take(found)])
    places = torch.cat([places[0], places[1, :mirrored]])
    rows = torch.cat([rows, rows[:, :mirrored].flip(0)], dim=1)
    order = stable_order(places)
    return places.take(order), rows.gather(1, order.expand(2, -1))


def _starts(numbers: Tensor, lengths: list[int], extents: list[int]) -> tuple[Tensor, ...]:
    """For each map's part of the sorted `numbers`, count those below 0, 1, … up to its extent."""
    runs = np.array(extents)
    first_numbers = (np.arange(len(runs)) << _MAP_SHIFT) - (runs.cumsum() - runs)
    asked, earlier = _repeated([first_numbers, np.cumsum(lengths) - lengths], runs, numbers.device)
    asked += torch.arange(len(asked), device=numbers.device)
    return torch.searchsorted(numbers, asked).sub_(earlier).split(extents)


def _repeated(rows: list[np.ndarray], repeats: np.ndarray, device: torch.device) -> Tensor:
    """Repeat each column of some rows, on the device."""
    table = upload(np.stack([repeats, *rows]), device)
    columns = torch.repeat_interleave(table[0], output_size=int(repeats.sum()))
    return table[1:].gather(1, columns.expand(len(rows), -1))


def _sum_rows(values: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    """Row i of the result is the sum of `values[rows[starts[i] : starts[i + 1]]]`, or zeros."""
    return torch.nn.functional.embedding_bag(rows, values.contiguous(), starts, mode="sum")
