"""Batches of sparse images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_uq.data.event import MAX_COORDINATE
from lightning_uq.data.inputs.converter import Arrays
from lightning_uq.data.inputs.metadata import HasMetadata, ItemMetadata
from lightning_uq.data.inputs.symmetry import CUBE_SYMMETRIES

_LARGEST_SHIFT = 64


@dataclass
class ImageBatch(HasMetadata):
    """Voxels of several images, and the items that they show.

    Attributes:
        coords: `[voxels, 3]`.
        values: `[voxels, channels]`: the energy, then any context.
        sizes: The number of voxels in each image. The images are stored one after another.
        label: For each item, its class or −1.
        event: For each item, its event.
        item: For each item, its row among that event's voxels or particles.
        energy: For each item, the energy of its voxels.
        memo: A cache for what a task computes from this batch, shared between forward passes.
        metadata: The items' ids, weights and variables.
    """

    coords: Tensor
    values: Tensor
    sizes: Tensor
    label: Tensor
    event: Tensor
    item: Tensor
    energy: Tensor
    memo: dict[Any, Any] = field(default_factory=dict)
    metadata: ItemMetadata | None = None

    def to(self, device: torch.device, **options: Any) -> Self:
        names = [each.name for each in fields(self) if each.name not in ("memo", "metadata")]
        return replace(self, memo={}, **{n: getattr(self, n).to(device, **options) for n in names})


def collate_images(
    read: Sequence[Arrays], events: Sequence[int], augment_seeds: Sequence[int] | None
) -> ImageBatch:
    coords = [arrays["coords"].astype(np.int32) for arrays in read]
    if augment_seeds is not None:
        coords = list(map(_augment, coords, augment_seeds))
    counts = [len(arrays["label"]) for arrays in read]
    items = [a["item"] if "item" in a else np.arange(len(a["label"])) for a in read]
    columns = {
        "coords": np.concatenate(coords),
        "values": np.concatenate([_values(arrays) for arrays in read]),
        "sizes": np.concatenate([arrays["sizes"] for arrays in read], dtype=np.int64),
        "label": np.concatenate([arrays["label"] for arrays in read], dtype=np.int64),
        "event": np.repeat(np.asarray(events, np.int64), counts),
        "item": np.concatenate(items, dtype=np.int64),
        "energy": np.concatenate([_item_energies(arrays) for arrays in read]),
    }
    tensors: dict[str, Any] = {name: torch.from_numpy(array) for name, array in columns.items()}
    return ImageBatch(**tensors)


def _values(arrays: Arrays) -> np.ndarray:
    names = ("energy", "context", "axis")
    return np.column_stack([arrays[name] for name in names if name in arrays])


def _item_energies(arrays: Arrays) -> np.ndarray:
    if "item" not in arrays:
        return arrays["energy"]
    return np.add.reduceat(arrays["energy"], np.cumsum(arrays["sizes"]) - arrays["sizes"])


def _augment(coords: np.ndarray, seed: int) -> np.ndarray:
    """Apply a cube symmetry, then a shift, which changes how coarser levels group the voxels."""
    rest, turn = divmod(seed, len(CUBE_SYMMETRIES))
    axes, signs = CUBE_SYMMETRIES[turn]
    turned = coords[:, axes] * np.array(signs, np.int32)
    shift = [rest // _LARGEST_SHIFT**axis % _LARGEST_SHIFT for axis in range(3)]
    has_room = turned.max(initial=0) + _LARGEST_SHIFT <= MAX_COORDINATE
    return turned + np.array(shift, np.int32) if has_room else turned
