"""The two tasks on sparse images: a class for the image, or for each of its voxels."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_uq.data import PARTICLE_CLASSES, SEMANTIC_CLASSES
from lightning_uq.data.inputs.converter import Converter
from lightning_uq.data.inputs.images.axis import AXIS_WIDTH
from lightning_uq.data.inputs.images.batches import ImageBatch, collate_images
from lightning_uq.data.inputs.images.context import CONTEXT_WIDTH
from lightning_uq.data.inputs.images.converters import (
    ImageConfig,
    ParticleConverter,
    ParticleImageConfig,
    VoxelConverter,
)
from lightning_uq.data.loading.dataset import Collate
from lightning_uq.errors import InputError
from lightning_uq.networks.activations import ACTIVATIONS
from lightning_uq.networks.resnet import ResNet, ResNetConfig
from lightning_uq.networks.uresnet import UResNet, UResNetConfig
from lightning_uq.sparse.engines import engine_for
from lightning_uq.sparse.tensor import SparseTensor, sparse_tensor
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.events import EventTask


class _ImageTask(EventTask):
    architectures: ClassVar = {
        "2 levels": {"model.depth": 2},
        "4 levels": {"model.depth": 4},
        "no shortcuts": {"model.residual_dropout": False},
        **ACTIVATIONS,
    }

    @classmethod
    def check_runnable(cls, config: TaskConfig, device: torch.device) -> None:
        engine_for(config.model.engine, device)

    @property
    def input_channels(self) -> int:
        """The width of a batch's `values`."""
        image = self.config.image
        context = CONTEXT_WIDTH if image.context else 0
        return 1 + context + (AXIS_WIDTH if getattr(image, "axis", False) else 0)

    def logits(self, network: nn.Module, batch: ImageBatch) -> Tensor:
        return network(self._images(batch))

    def repeated_logits(self, network: Any, batch: ImageBatch, count: int) -> Iterator[Tensor]:
        if type(network) not in (ResNet, UResNet) or type(self).logits is not _ImageTask.logits:
            return super().repeated_logits(network, batch, count)
        # The levels that have no dropout are the same in every pass.
        images = self._images(batch)
        encoding = network.before_dropout(images)
        return (network.from_dropout(encoding, images) for _ in range(count))

    def _images(self, batch: ImageBatch) -> SparseTensor:
        if self.dtype != torch.float32:
            raise InputError(
                f"the sparse networks need float32 weights, not {self.dtype}. Use the precision "
                "32-true or bf16-mixed."
            )
        # All passes and all members share the sites, and so their kernel maps.
        if (engine := self.config.model.engine) not in batch.memo:
            image = torch.repeat_interleave(batch.sizes, output_size=len(batch.values))
            images, levels = len(batch.sizes), getattr(self.config.model, "depth", 1)
            batch.memo[engine] = sparse_tensor(
                batch.coords, image, batch.values, images=images, engine=engine, levels=levels
            )
        return batch.memo[engine]


class SingleParticle(_ImageTask):
    """Classifies the sparse image of one particle with a ResNet."""

    task = "single"
    classes = PARTICLE_CLASSES
    sample = "single"
    sections: ClassVar[dict[str, type]] = {"image": ParticleImageConfig, "model": ResNetConfig}
    defaults: ClassVar = {"duq.signal": "electron", "duq.passes": 300}

    @classmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        return ParticleConverter(config.image), collate_images

    def build_network(self) -> nn.Module:
        return ResNet(len(self.classes), self.config.model, self.input_channels)

    def novelty_features(self, network: Any, batch: ImageBatch) -> Tensor:
        is_ours = type(network) is ResNet and type(self).logits is _ImageTask.logits
        if not is_ours or self.config.model.pooling == "last_mean":
            return super().novelty_features(network, batch)
        return network.finest_features(self._images(batch))


class Segmentation(_ImageTask):
    """Gives each voxel of an event its semantic class with a UResNet."""

    task = "segmentation"
    classes = SEMANTIC_CLASSES
    sections: ClassVar[dict[str, type]] = {"image": ImageConfig, "model": UResNetConfig}
    reports_each_class = True
    defaults: ClassVar = {
        "duq.signal": "shower",
        "duq.passes": 300,
        "duq.items": 10_000,
        "duq.events": 20,
    }

    @classmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        return VoxelConverter(config.image), collate_images

    def build_network(self) -> nn.Module:
        return UResNet(len(self.classes), self.config.model, self.input_channels)

    def rows_of_items(self, values: Tensor, batch: ImageBatch) -> Tensor:
        if not isinstance(self.networks[0], UResNet):
            return values
        return values.index_select(0, self._images(batch).site_of_voxel)
