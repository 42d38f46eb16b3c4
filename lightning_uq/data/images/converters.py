"""From one event to its images: the voxels of each, one image after another, and the labels."""

from dataclasses import asdict, dataclass

import numpy as np

from lightning_uq.data.cache import Arrays, Trait
from lightning_uq.data.event import UNKNOWN, Event
from lightning_uq.data.images.context import CONTEXT_WIDTH, voxel_context
from lightning_uq.data.labels import particle_labels, particle_truth
from lightning_uq.errors import InputError
from lightning_uq.settings import at_least

# Raise this whenever the same event and settings would give other arrays.
_REVISION = 1


@dataclass
class ImageConfig:
    context: bool = True


@dataclass
class ParticleImageConfig(ImageConfig):
    always_cut_out: bool = False
    min_voxels: int = at_least(10, 1)


class VoxelConverter:
    """The whole event is one image, and its voxels are the items."""

    trait: Trait | None = None

    def __init__(self, config: ImageConfig) -> None:
        self.identity = [type(self).__name__, _REVISION, asdict(config)]
        self.columns: dict[str, np.dtype] = {
            "coords": np.dtype(("<i2", 3)),
            "energy": np.dtype("<f4"),
            "sizes": np.dtype("<i4"),
            "label": np.dtype("i1"),
        }
        if config.context:
            self.columns["context"] = np.dtype(("<f2", CONTEXT_WIDTH))

    def convert(self, event: Event) -> Arrays:
        if event.semantic is None:
            raise InputError("the segmentation task needs semantic labels, which this file lacks")
        images = self._images(event.coords, event.energy, np.array([len(event)]))
        return images | {"label": event.semantic}

    def has_trait(self, event: Event) -> bool:
        return False

    def _images(self, coords: np.ndarray, energy: np.ndarray, sizes: np.ndarray) -> Arrays:
        arrays = {"coords": coords, "energy": energy, "sizes": sizes}
        if "context" in self.columns:
            parts = (np.split(values, np.cumsum(sizes)) for values in (coords, energy))
            arrays["context"] = np.concatenate(list(map(voxel_context, *parts)))
        return arrays


class ParticleConverter(VoxelConverter):
    """Each image shows one particle, and is an item.

    An event with one primary is taken whole, with all that the primary made. From any other, the
    voxels of each track and shower are cut out.
    """

    trait: Trait | None = Trait("images", ("cut-out", "whole"))

    def __init__(self, config: ParticleImageConfig) -> None:
        super().__init__(config)
        self._config = config
        self.columns["item"] = np.dtype("<i4")

    def convert(self, event: Event) -> Arrays:
        truth, particle, labels = particle_truth(event)
        if self.has_trait(event):
            rows = np.flatnonzero(np.asarray(truth.primary))
            voxels, sizes = np.arange(len(event)), np.array([len(event)])
        else:
            labels = particle_labels(event)
            sizes = np.bincount(particle + 1, minlength=len(truth) + 1)[1:]
            wanted = (labels >= 0) & (sizes >= self._config.min_voxels)
            rows, sizes = np.flatnonzero(wanted), sizes[wanted]
            voxels = np.flatnonzero(np.append(wanted, False)[particle])
            voxels = voxels[np.argsort(particle[voxels], kind="stable")]
        images = self._images(event.coords[voxels], event.energy[voxels], sizes)
        return images | {"label": np.where(sizes > 0, labels[rows], UNKNOWN), "item": rows}

    def has_trait(self, event: Event) -> bool:
        primary = None if event.particles is None else event.particles.primary
        is_single = primary is not None and np.count_nonzero(primary) == 1
        return bool(is_single) and not self._config.always_cut_out
