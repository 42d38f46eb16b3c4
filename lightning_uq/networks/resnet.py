"""The sparse ResNet: a class for each image."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_uq.networks.blocks import SparseConfig, SparseNetwork
from lightning_uq.settings import between, choice
from lightning_uq.sparse.layers import global_pool
from lightning_uq.sparse.sites import Sites
from lightning_uq.sparse.tensor import SparseTensor


@dataclass
class ResNetConfig(SparseConfig):
    pooling: str = choice("every_level", "every_level", "last_mean")
    head_width: int = between(128, 1, 65536)


class ResNet(SparseNetwork):
    """Logits `[images, classes]`."""

    def __init__(self, classes: int, config: ResNetConfig, inputs: int = 1) -> None:
        super().__init__(inputs, config)
        widths = [config.width(level) for level in range(config.depth)]
        self._every_level = config.pooling == "every_level"
        pooled = 2 * sum(widths) + 2 if self._every_level else widths[-1]
        self.head = nn.Sequential(
            config.norm(pooled, activates=False) if self._every_level else nn.ReLU(),
            nn.Linear(pooled, config.head_width),
            nn.ReLU(),
            nn.Linear(config.head_width, classes),
        )

    def decode(self, levels: tuple[tuple[Tensor, Sites], ...], images: SparseTensor) -> Tensor:
        if not self._every_level:
            return self.head(global_pool(*levels[-1], images.images, "mean"))
        # A mean hides how much there is, and drowns a short start or a kink that a maximum keeps.
        energy = images.features[:, :1]
        amounts = torch.cat([energy, torch.ones_like(energy)], dim=1)
        pooled = [global_pool(amounts, images.sites, images.images, "sum").log1p()]
        for features, sites in levels:
            pooled += [global_pool(features, sites, images.images, how) for how in ("mean", "max")]
        return self.head(torch.cat(pooled, dim=1))
