"""The parts that the sparse ResNet and UResNet share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lightning_uq.networks.activations import activation, activation_choice
from lightning_uq.runtime.settings import (
    between,
    choice,
    fraction,
    optional,
    positive,
    validated_field,
)
from lightning_uq.sparse.engines import ENGINES
from lightning_uq.sparse.fusion import in_turn
from lightning_uq.sparse.layers import Convolution, DownConvolution, Dropout, Linear, NormActivation
from lightning_uq.sparse.sites import Sites
from lightning_uq.sparse.tensor import SparseTensor

_ENERGY_FLOOR_MEV = 0.01
# Keeps the log of a minimum-ionising voxel near 0.
_TYPICAL_MEV = 0.5


@dataclass
class SparseConfig:
    engine: str = choice("auto", "auto", *ENGINES)
    depth: int = between(3, 1, 12)
    filters: int = between(16, 1, 1024)
    max_growth: int | None = optional(between(None, 1, 12))
    blocks: int = between(1, 1, 16)
    dropout: float = fraction(0.1)
    residual_dropout: bool = True
    log_energy: bool = True
    activation: str = activation_choice()
    slope: float = between(0.1, 0, 1)
    norm_eps: float = positive(1e-4)
    norm_momentum: float = validated_field(
        0.1, lambda value: 0 < value <= 1, "above 0 and at most 1"
    )

    def width(self, level: int) -> int:
        return min(level + 1, self.max_growth or self.depth) * self.filters

    def drops_at(self, level: int) -> bool:
        """Return whether a level has dropout, as those in the deeper half do."""
        return level >= self.depth // 2

    def norm(self, width: int, *, activates: bool = True) -> NormActivation:
        then = activation(self.activation, self.slope) if activates else nn.Identity()
        return NormActivation(width, then, eps=self.norm_eps, momentum=self.norm_momentum)


class ResidualBlock(nn.Module):
    """A pre-activation residual block: twice (norm, activation, convolution), plus the input."""

    def __init__(self, inputs: int, outputs: int, config: SparseConfig, dropout: float) -> None:
        super().__init__()
        self.norm1, self.conv1 = config.norm(inputs), Convolution(inputs, outputs)
        self.norm2, self.conv2 = config.norm(outputs), Convolution(outputs, outputs)
        self.dropout = Dropout(dropout)
        self.shortcut = nn.Identity() if inputs == outputs else Linear(inputs, outputs, bias=False)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        first, second = self.conv1, self.conv2
        layers = self.norm1, first, self.norm2, self.dropout, second
        return in_turn(
            features, sites, layers, convolutions=(first, second), shortcut=self.shortcut
        )


class DropoutBlock(nn.Module):
    """The block of Koh et al.: twice (convolution, dropout, norm, activation), with no shortcut."""

    def __init__(self, inputs: int, outputs: int, config: SparseConfig) -> None:
        super().__init__()
        self.conv1, self.norm1 = Convolution(inputs, outputs), config.norm(outputs)
        self.conv2, self.norm2 = Convolution(outputs, outputs), config.norm(outputs)
        self.dropout = Dropout(config.dropout)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        first, second, dropout = self.conv1, self.conv2, self.dropout
        layers = first, dropout, self.norm1, second, dropout, self.norm2
        return in_turn(features, sites, layers, convolutions=(first, second))


class Level(nn.ModuleList):
    """The blocks at one resolution."""

    def __init__(self, level: int, inputs: int, config: SparseConfig) -> None:
        width, drops = config.width(level), config.drops_at(level)
        block = partial(ResidualBlock, dropout=config.dropout if drops else 0.0)
        kind = DropoutBlock if drops and not config.residual_dropout else block
        super().__init__(kind(w, width, config) for w in [inputs] + [width] * (config.blocks - 1))

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        for block in self:
            features = block(features, sites)
        return features


class Resample(nn.Module):
    """Norm, activation, then a strided convolution down from `level` or up to it."""

    def __init__(self, level: int, convolution: type[nn.Module], config: SparseConfig) -> None:
        super().__init__()
        widths = config.width(level), config.width(level + 1)
        inputs, outputs = widths if convolution is DownConvolution else widths[::-1]
        self.norm, self.conv = config.norm(inputs), convolution(inputs, outputs)
        self.dropout = Dropout(config.dropout if config.drops_at(level) else 0.0)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        conv = self.conv
        return in_turn(features, sites, (self.norm, conv, self.dropout), convolutions=[conv])


@dataclass(frozen=True)
class Encoding:
    """The encoder's state part-way: the finished levels, and the input of the next."""

    levels: tuple[tuple[Tensor, Sites], ...]
    features: Tensor
    sites: Sites


class SparseNetwork(nn.Module, ABC):
    """A sparse encoder, whose levels a subclass decodes to logits. Input channel 0 is energy.

    `before_dropout` gives the same result in every pass of MC dropout, so it can be done once.
    """

    def __init__(self, inputs: int, config: SparseConfig) -> None:
        super().__init__()
        self._log_energy, self._plain_levels = config.log_energy, config.depth // 2
        self.stem = Convolution(inputs + 1 if config.log_energy else inputs, config.filters)
        levels = range(config.depth)
        self.encoder = nn.ModuleList(Level(n, config.width(n), config) for n in levels)
        self.downs = nn.ModuleList(Resample(n, DownConvolution, config) for n in levels[:-1])

    def forward(self, images: SparseTensor) -> Tensor:
        return self.from_dropout(self.before_dropout(images), images)

    def before_dropout(self, images: SparseTensor) -> Encoding:
        features = images.features
        if self._log_energy:
            # A log can be 0, so another channel says that the voxel is lit.
            log = (features[:, :1].clamp(min=_ENERGY_FLOOR_MEV) / _TYPICAL_MEV).log()
            features = torch.cat([log, torch.ones_like(log), features[:, 1:]], dim=1)
        start = Encoding((), self.stem(features, images.sites), images.sites)
        return self._encode(start, self._plain_levels)

    def from_dropout(self, encoding: Encoding, images: SparseTensor) -> Tensor:
        return self.decode(self._encode(encoding, len(self.encoder)).levels, images)

    @abstractmethod
    def decode(self, levels: tuple[tuple[Tensor, Sites], ...], images: SparseTensor) -> Tensor:
        """Return the logits, from the features and sites of each level, the finest first."""

    def _encode(self, encoding: Encoding, depth: int) -> Encoding:
        levels, features, sites = encoding.levels, encoding.features, encoding.sites
        for level in range(len(levels), depth):
            features = self.encoder[level](features, sites)
            levels += ((features, sites),)
            if level < len(self.downs):
                features, sites = self.downs[level](features, sites), sites.coarser
        return Encoding(levels, features, sites)
