"""The sparse ResNet: a class for each image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax

from lightning_uq.networks.blocks import SparseConfig, SparseNetwork
from lightning_uq.runtime.settings import between, choice
from lightning_uq.sparse.fusion import in_turn
from lightning_uq.sparse.layers import global_pool
from lightning_uq.sparse.sites import FusingSites, Sites
from lightning_uq.sparse.tensor import SparseTensor

_POOLED_WIDTH, _HEADS = 32, 4


@dataclass
class ResNetConfig(SparseConfig):
    pooling: str = choice("every_level", "every_level", "attention", "last_mean")
    head_width: int = between(128, 1, 65536)


class ResNet(SparseNetwork):
    """Maps a batch of sparse images to logits `[images, classes]`."""

    def __init__(self, classes: int, config: ResNetConfig, inputs: int = 1) -> None:
        super().__init__(inputs, config)
        widths = [config.width(level) for level in range(config.depth)]
        self._every_level = config.pooling != "last_mean"
        kind = AttentionPool if config.pooling == "attention" else PlainPool
        pools = [kind(width, config) for width in widths]
        self.pools = nn.ModuleList(pools)
        pooled = sum(pool.width for pool in pools) + 2 if self._every_level else widths[-1]
        self.head = nn.Sequential(
            config.norm(pooled, activates=False) if self._every_level else nn.ReLU(),
            nn.Linear(pooled, config.head_width),
            nn.ReLU(),
            nn.Linear(config.head_width, classes),
        )

    def decode(self, levels: tuple[tuple[Tensor, Sites], ...], images: SparseTensor) -> Tensor:
        if not self._every_level:
            return self.head(global_pool(*levels[-1], images.images, "mean"))
        # Mean pooling loses the image's total energy and voxel count, so add them.
        energy = images.features[:, :1]
        amounts = torch.cat([energy, torch.ones_like(energy)], dim=1)
        pooled = [global_pool(amounts, images.sites, images.images, "sum").log1p()]
        for pool, level in zip(self.pools, levels, strict=True):
            pooled += pool(*level, images.images)
        return self.head(torch.cat(pooled, dim=1))

    def finest_features(self, images: SparseTensor) -> Tensor:
        """Return the finest level's pooled features as the head normalises them, if it has them."""
        pools: Any = self.pools
        finest, *_ = self._encode(self.before_dropout(images), 1).levels
        pooled = torch.cat(pools[0](*finest, images.images), dim=1)
        # The norm treats each column alone, so the coarser levels need not be worked out.
        padded = nn.functional.pad(pooled, (2, sum(pool.width for pool in pools[1:])))
        return self.head[0](padded)[:, 2 : 2 + pools[0].width]


class PlainPool(nn.Module):
    """Mean and max pooling. The maximum keeps a short start or a kink that the mean dilutes."""

    def __init__(self, inputs: int, config: SparseConfig) -> None:
        super().__init__()
        self.width = 2 * inputs

    def forward(self, features: Tensor, sites: Sites, images: int) -> list[Tensor]:
        if isinstance(sites, FusingSites):
            return list(sites.pool(features, None, images, relu=False).unbind(dim=1))
        return [global_pool(features, sites, images, how) for how in ("mean", "max")]


class AttentionPool(PlainPool):
    """Adds attention pooling, whose learned weights can average over a shower's start alone."""

    def __init__(self, inputs: int, config: SparseConfig) -> None:
        super().__init__(_POOLED_WIDTH, config)
        self.width += _POOLED_WIDTH
        self.norm = config.norm(inputs)
        self.values, self.gates = nn.Linear(inputs, _POOLED_WIDTH), nn.Linear(inputs, _HEADS)

    def forward(self, features: Tensor, sites: Sites, images: int) -> list[Tensor]:
        features = in_turn(features, sites, [self.norm])
        values, gates = self.values(features), self.gates(features)
        if isinstance(sites, FusingSites):
            pooled = sites.pool(values, gates, images, relu=True)
            # Each head has weighted all the channels, and keeps only its own.
            own = pooled[:, 2:].unflatten(2, (_HEADS, -1)).diagonal(dim1=1, dim2=2)
            return [pooled[:, 0], pooled[:, 1], own.mT.flatten(1)]
        weights = softmax(gates.float(), sites.event, num_nodes=images)
        weighted = (values.unflatten(1, (_HEADS, -1)) * weights[..., None]).flatten(1)
        attended = global_pool(weighted, sites, images, "sum")
        return [*super().forward(values.relu(), sites, images), attended]
