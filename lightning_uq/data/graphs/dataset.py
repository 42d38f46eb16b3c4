"""Batches of cached graphs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from lightning_uq.data.dataset import ItemDataset
from lightning_uq.data.fingerprint import DataFile
from lightning_uq.data.graphs.build import GraphConfig, complete_edges
from lightning_uq.data.graphs.cache import GRAPH_REVISION, CachedGraphs
from lightning_uq.data.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.graphs.symmetry import CubeSymmetries


class GraphDataset(ItemDataset):
    """One graph for each event. The items are its nodes."""

    def __init__(self, files: Sequence[DataFile], config: GraphConfig, cache: Path) -> None:
        self._files = [CachedGraphs(file, config, cache) for file in files]
        summary = np.concatenate([file.summary for file in self._files])
        super().__init__(files, summary["scored"], summary["image"])
        sources = np.unique(np.where(summary["true_ends"], "true", "geometric"))
        self.traits = {"end points": " and ".join(sources)}
        self.revision = GRAPH_REVISION
        self._node_symmetries = CubeSymmetries(NODE_LAYOUTS[config.features])
        self._edge_symmetries = CubeSymmetries(EDGE_LAYOUTS[config.features])

    def batch(self, events: Sequence[int], variations: Sequence[int] | None = None) -> Data:
        files, entries = self.locate(np.asarray(events))
        graphs = [self._files[file][entry] for file, entry in zip(files, entries, strict=True)]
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
