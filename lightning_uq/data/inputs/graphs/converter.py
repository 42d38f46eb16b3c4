"""Converts an event to the arrays of its graph, which the input cache stores."""

from dataclasses import asdict

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import Event
from lightning_uq.data.inputs.converter import Arrays, InputProperty
from lightning_uq.data.inputs.graphs.build import GraphConfig, build_graph, uses_true_ends
from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.readers.base import Notes

# Raise this whenever the same event and settings would give another graph.
_REVISION = 1


class GraphConverter:
    input_properties: tuple[InputProperty, ...] = (
        InputProperty(
            "end points",
            ("geometric", "true"),
            "graph.end_points=geometric in both makes them alike.",
        ),
        InputProperty(
            "particle shapes",
            ("unknown", "known"),
            "The answers are not to be trusted. Give semantic classes in both, or "
            "train with graph.shape=false.",
        ),
    )

    def __init__(self, config: GraphConfig) -> None:
        self._config, self.uses_true_ends = config, config.end_points == "auto"
        self.identity = ["graphs", _REVISION, asdict(config)]
        self.columns: dict[str, np.dtype] = {
            "nodes": np.dtype(("<f4", NODE_LAYOUTS[config.features].width)),
            "edges": np.dtype(("<f4", EDGE_LAYOUTS[config.features].width)),
            "label": np.dtype("i1"),
            "particle": np.dtype("<i4"),
        }

    def check_labels(self, event: Event) -> None:
        labels.require_grouped_classes(event)

    def convert(self, event: Event, notes: Notes) -> Arrays:
        graph, truth = build_graph(event, self._config), labels.particle_table(event)
        small = int(np.count_nonzero(labels.particle_sizes(event, truth))) - len(graph.particle)
        notes["delta rays were left out, as they are under graph.min_delta_voxels"] += small
        notes.update(labels.count_other_species(truth, graph.particle))
        return vars(graph)

    def voxel_items(self, event: Event) -> np.ndarray:
        return labels.require_grouping(event)

    def item_particles(self, event: Event, arrays: Arrays) -> np.ndarray:
        return arrays["particle"]

    def valid_particles(self, event: Event) -> np.ndarray:
        truth = labels.particle_table(event)
        valid = labels.is_track_or_shower(truth)
        has_flags = truth.primary is not None and truth.interaction is not None
        if self._config.scored == "vertex_primaries" and has_flags:
            valid &= labels.is_vertex_primary(truth)
        return valid

    def property_flags(self, event: Event) -> tuple[bool, bool]:
        has_shapes = event.semantic is not None or (labels.particle_table(event).shape >= 0).any()
        return uses_true_ends(event, self._config), bool(has_shapes) and self._config.shape
