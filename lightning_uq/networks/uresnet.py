"""The sparse UResNet: a class for each voxel."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lightning_uq.networks.blocks import Level, Resample, SparseConfig, SparseNetwork
from lightning_uq.runtime.precision import at_least_float32
from lightning_uq.runtime.settings import optional
from lightning_uq.sparse.fusion import in_turn
from lightning_uq.sparse.layers import Linear, UpConvolution
from lightning_uq.sparse.sites import Sites
from lightning_uq.sparse.tensor import SparseTensor


@dataclass
class UResNetConfig(SparseConfig):
    head_norm: bool = optional(field(default=False))


class UResNet(SparseNetwork):
    """Maps sparse images to logits `[voxels, classes]`, in the order of the input voxels."""

    def __init__(self, classes: int, config: UResNetConfig, inputs: int = 1) -> None:
        super().__init__(inputs, config)
        levels = range(config.depth - 1)
        self.ups = nn.ModuleList(Resample(n, UpConvolution, config) for n in levels)
        self.decoder = nn.ModuleList(Level(n, 2 * config.width(n), config) for n in levels)
        self.head_norm = config.norm(config.filters) if config.head_norm else nn.Identity()
        self.head = Linear(config.filters, classes)

    def decode(self, levels: tuple[tuple[Tensor, Sites], ...], images: SparseTensor) -> Tensor:
        features, _ = levels[-1]
        for level, (skip, sites) in reversed(list(enumerate(levels[:-1]))):
            joined = torch.cat([skip, self.ups[level](features, sites)], dim=1)
            features = self.decoder[level](joined, sites)
        features = in_turn(features, images.sites, [self.head_norm])
        logits = at_least_float32(self.head(features))
        return logits.index_select(0, images.site_of_voxel)
