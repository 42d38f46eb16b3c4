"""Converts an event to sparse images and their labels, for `segmentation` and `single`."""

from dataclasses import dataclass, field

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import UNKNOWN, Event, Particles
from lightning_uq.data.inputs.converter import Arrays, InputProperty
from lightning_uq.data.inputs.images.axis import AXIS_WIDTH, axis_features
from lightning_uq.data.inputs.images.context import CONTEXT_WIDTH, voxel_context
from lightning_uq.data.readers.base import Notes
from lightning_uq.runtime.settings import at_least, in_effect, optional

# Raise this whenever the same event and settings would give other arrays.
_REVISION = 1
_CHANNELS = {"context": voxel_context, "axis": axis_features}
_CUT_OUT = InputProperty(
    "images", ("cut-out", "whole"), "image.always_cut_out=true in both makes them alike."
)


@dataclass
class ImageConfig:
    context: bool = True


@dataclass
class ParticleImageConfig(ImageConfig):
    always_cut_out: bool = False
    min_voxels: int = at_least(10, 1)
    axis: bool = optional(field(default=False))


class VoxelConverter:
    """For segmentation: the whole event is one image, and its voxels are the items."""

    input_properties: tuple[InputProperty, ...] = ()

    def __init__(self, config: ImageConfig) -> None:
        self.identity = [type(self).__name__, _REVISION, in_effect(config)]
        self.columns: dict[str, np.dtype] = {
            "coords": np.dtype(("<i2", 3)),
            "energy": np.dtype("<f4"),
            "sizes": np.dtype("<i4"),
            "label": np.dtype("i1"),
        }
        if config.context:
            self.columns["context"] = np.dtype(("<f2", CONTEXT_WIDTH))

    def check_labels(self, event: Event) -> None:
        labels.require_semantic(event)

    def convert(self, event: Event, notes: Notes) -> Arrays:
        label = np.full(len(event), UNKNOWN) if event.semantic is None else event.semantic
        if event.semantic is not None:
            notes["voxels are not scored, as their class is unknown"] += int((label < 0).sum())
        return self._images(event.coords, event.energy, np.array([len(event)])) | {"label": label}

    def property_flags(self, event: Event) -> tuple[bool, ...]:
        return ()

    def voxel_items(self, event: Event) -> np.ndarray:
        return np.arange(len(event))

    def item_particles(self, event: Event, arrays: Arrays) -> np.ndarray:
        if "item" in arrays:
            return arrays["item"]
        return np.full(len(event), UNKNOWN) if event.particle is None else event.particle

    def valid_particles(self, event: Event) -> np.ndarray | None:
        return None

    def _images(self, coords: np.ndarray, energy: np.ndarray, sizes: np.ndarray) -> Arrays:
        arrays = {"coords": coords, "energy": energy, "sizes": sizes}
        parts = [np.split(values, np.cumsum(sizes)) for values in (coords, energy)]
        for name in _CHANNELS.keys() & self.columns.keys():
            arrays[name] = np.concatenate(list(map(_CHANNELS[name], *parts)))
        return arrays


class ParticleConverter(VoxelConverter):
    """For particle classification: each image shows one particle, and is an item.

    An event with one primary is taken whole, with all that the primary made, and so is one with no
    labels. From any other, the voxels of each track and shower are cut out.
    """

    input_properties: tuple[InputProperty, ...] = (_CUT_OUT,)

    def __init__(self, config: ParticleImageConfig) -> None:
        super().__init__(config)
        self._config = config
        self.columns["item"] = np.dtype("<i4")
        if config.axis:
            self.columns["axis"] = np.dtype(("<f2", AXIS_WIDTH))

    def check_labels(self, event: Event) -> None:
        labels.require_image_classes(event)

    def convert(self, event: Event, notes: Notes) -> Arrays:
        if not len(event):
            return {name: np.zeros(0, dtype) for name, dtype in self.columns.items()}
        voxels, sizes = np.arange(len(event)), np.array([len(event)])
        if event.particle is None and event.particles is None:
            rows = label = np.array([UNKNOWN])
        else:
            truth = labels.particle_table(event)
            if self._is_whole(event):
                rows = np.flatnonzero(np.asarray(truth.primary))
                label = np.array([UNKNOWN]) if truth.pid is None else truth.pid[rows]
            else:
                rows, voxels, sizes = self._cut_out(event, truth, notes)
                label = labels.particle_labels(truth)[rows]
            notes.update(labels.count_other_species(truth, rows))
        images = self._images(event.coords[voxels], event.energy[voxels], sizes)
        return images | {"label": label, "item": rows}

    def property_flags(self, event: Event) -> tuple[bool, ...]:
        return (self._is_whole(event),)

    def voxel_items(self, event: Event) -> np.ndarray:
        if not self._is_whole(event):
            return labels.require_grouping(event)
        if event.particle is None and event.particles is None:
            return np.zeros(len(event), np.int64)
        return np.full(len(event), np.argmax(np.asarray(labels.particle_table(event).primary)))

    def _is_whole(self, event: Event) -> bool:
        if event.particle is None and event.particles is None:
            return True
        return labels.has_one_primary(event) and not self._config.always_cut_out

    def _cut_out(self, event: Event, truth: Particles, notes: Notes) -> tuple[np.ndarray, ...]:
        """Return the kept particles' rows, their voxels one particle after another, and sizes."""
        particle, sizes = labels.require_grouping(event), labels.particle_sizes(event, truth)
        candidate = labels.is_track_or_shower(truth) & (sizes > 0)
        wanted = candidate & (sizes >= self._config.min_voxels)
        small = int((candidate & ~wanted).sum())
        notes["tracks and showers were left out, as they are under image.min_voxels"] += small
        voxels = np.flatnonzero(np.append(wanted, False)[particle])
        voxels = voxels[np.argsort(particle[voxels], kind="stable")]
        return np.flatnonzero(wanted), voxels, sizes[wanted]
