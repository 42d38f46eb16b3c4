"""The two tasks on sparse images: a class for the image, or for each of its voxels."""

from typing import ClassVar, cast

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
from lightning_uq.networks.activations import ACTIVATIONS
from lightning_uq.networks.blocks import SparseNetwork
from lightning_uq.networks.resnet import ResNet, ResNetConfig
from lightning_uq.networks.uresnet import UResNet, UResNetConfig
from lightning_uq.sparse.engines import engine_for
from lightning_uq.sparse.tensor import sparse_tensor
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
    def inputs(self) -> int:
        return 1 + CONTEXT_WIDTH * self.config.image.context

    def logits(self, network: nn.Module, batch: ImageBatch) -> Tensor:
        # All passes and all members share the sites, and so their kernel maps.
        if "images" not in batch.memo:
            image = torch.repeat_interleave(batch.sizes, output_size=len(batch.values))
            batch.memo["images"] = sparse_tensor(
                batch.coords,
                image,
                batch.values,
                images=len(batch.sizes),
                engine=self.config.model.engine,
            )
        images, sparse = batch.memo["images"], cast(SparseNetwork, network)
        if torch.is_grad_enabled() or not self.has_fixed_weights:
            return sparse(images)
        # Passes of one network also share the levels that have no dropout.
        if batch.memo.get("network") is not network:
            batch.memo.update(network=network, encoding=sparse.before_dropout(images))
        return sparse.from_dropout(batch.memo["encoding"], images)


class SingleParticle(_ImageTask):
    task = "single"
    classes = PARTICLE_CLASSES
    sample = "single"
    sections: ClassVar[dict[str, type]] = {"image": ParticleImageConfig, "model": ResNetConfig}
    defaults: ClassVar = {"duq.signal": "electron", "duq.passes": 300}

    @classmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        return ParticleConverter(config.image), collate_images

    def build_network(self) -> nn.Module:
        inputs = self.inputs + AXIS_WIDTH * self.config.image.axis
        return ResNet(len(self.classes), self.config.model, inputs)


class Segmentation(_ImageTask):
    task = "segmentation"
    classes = SEMANTIC_CLASSES
    sample = "multi"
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
        return UResNet(len(self.classes), self.config.model, self.inputs)
