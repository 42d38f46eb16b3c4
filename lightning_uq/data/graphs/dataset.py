"""Batches of cached graphs."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from lightning_uq.data.cache import Arrays, Trait
from lightning_uq.data.dataset import ItemDataset
from lightning_uq.data.event import Event
from lightning_uq.data.fingerprint import DataFile
from lightning_uq.data.graphs.build import (
    Graph,
    GraphConfig,
    build_graph,
    complete_edges,
    uses_true_ends,
)
from lightning_uq.data.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.graphs.symmetry import CubeSymmetries

# Raise this whenever the same event and settings would give another graph.
_REVISION = 1


class GraphConverter:
    trait: Trait | None = Trait("end points", ("geometric", "true"))

    def __init__(self, config: GraphConfig) -> None:
        self._config = config
        self.identity = ["graphs", _REVISION, asdict(config)]
        self.columns: dict[str, np.dtype] = {
            "nodes": np.dtype(("<f4", NODE_LAYOUTS[config.features].width)),
            "edges": np.dtype(("<f4", EDGE_LAYOUTS[config.features].width)),
            "label": np.dtype("i1"),
            "particle": np.dtype("<i4"),
        }

    def convert(self, event: Event) -> Arrays:
        return vars(build_graph(event, self._config))

    def has_trait(self, event: Event) -> bool:
        return uses_true_ends(event, self._config)


class GraphDataset(ItemDataset):
    """One graph for each event. The items are its nodes."""

    def __init__(self, files: Sequence[DataFile], config: GraphConfig, cache: Path) -> None:
        super().__init__(files, GraphConverter(config), cache)
        self._node_symmetries = CubeSymmetries(NODE_LAYOUTS[config.features])
        self._edge_symmetries = CubeSymmetries(EDGE_LAYOUTS[config.features])

    def batch(self, events: Sequence[int], variations: Sequence[int] | None = None) -> Data:
        graphs = [Graph(**arrays) for arrays in self.read(events)]
        nodes, edges = [graph.nodes for graph in graphs], [graph.edges for graph in graphs]
        if variations is not None:
            turns = [variation % CubeSymmetries.COUNT for variation in variations]
            nodes = list(map(self._node_symmetries.apply, nodes, turns))
            edges = list(map(self._edge_symmetries.apply, edges, turns))
        sizes = np.array([len(graph.label) for graph in graphs])
        firsts = np.cumsum(sizes) - sizes
        links = [complete_edges(size) + first for size, first in zip(sizes, firsts, strict=True)]
        columns = {
            "x": np.concatenate(nodes),
            "edge_attr": np.concatenate(edges),
            "edge_index": np.concatenate(links, axis=1),
            "label": np.concatenate([graph.label for graph in graphs], dtype=np.int64),
            "item": np.concatenate([graph.particle for graph in graphs], dtype=np.int64),
            "event": np.repeat(np.asarray(events, np.int64), sizes),
        }
        return Data(**{name: torch.from_numpy(values) for name, values in columns.items()})
