"""Collates graphs into a batch, and augments them. The items are their nodes."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch_geometric.data import Data

from lightning_uq.data.inputs.converter import Arrays
from lightning_uq.data.inputs.graphs.build import Graph, GraphConfig, complete_edges
from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.inputs.graphs.symmetry import CubeSymmetries
from lightning_uq.data.inputs.metadata import HasMetadata

# Most events are small, and making their edges anew would take longer than reading them.
_small_edges = cache(complete_edges)
_MOST_CACHED_NODES = 64


class GraphBatch(Data, HasMetadata):
    """Several graphs as one, with a row of `x`, `label`, `item` and `event` for each node."""


class GraphCollator:
    def __init__(self, config: GraphConfig) -> None:
        nodes = NODE_LAYOUTS[config.features]
        self._energy_factors = [nodes.column("voxels"), nodes.column("energy_mean")]
        self._node_symmetries = CubeSymmetries(nodes)
        self._edge_symmetries = CubeSymmetries(EDGE_LAYOUTS[config.features])

    def __call__(
        self, read: Sequence[Arrays], events: Sequence[int], augment_seeds: Sequence[int] | None
    ) -> GraphBatch:
        graphs = [Graph(a["nodes"], a["edges"], a["label"], a["particle"]) for a in read]
        nodes, edges = [graph.nodes for graph in graphs], [graph.edges for graph in graphs]
        if augment_seeds is not None:
            turns = [seed % CubeSymmetries.COUNT for seed in augment_seeds]
            nodes = list(map(self._node_symmetries.apply, nodes, turns))
            edges = list(map(self._edge_symmetries.apply, edges, turns))
        sizes = np.array([len(graph.label) for graph in graphs])
        firsts = np.cumsum(sizes) - sizes
        links = [_edges_of(size) + first for size, first in zip(sizes, firsts, strict=True)]
        columns = {
            "x": np.concatenate(nodes),
            "edge_attr": np.concatenate(edges),
            "edge_index": np.concatenate(links, axis=1),
            "label": np.concatenate([graph.label for graph in graphs], dtype=np.int64),
            "item": np.concatenate([graph.particle for graph in graphs], dtype=np.int64),
            "event": np.repeat(np.asarray(events, np.int64), sizes),
        }
        columns["energy"] = columns["x"][:, self._energy_factors].prod(axis=1)
        return GraphBatch(**{name: torch.from_numpy(values) for name, values in columns.items()})


def _edges_of(nodes: int) -> np.ndarray:
    return _small_edges(nodes) if nodes <= _MOST_CACHED_NODES else complete_edges(nodes)
