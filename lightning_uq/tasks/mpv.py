"""Multi-particle classification: the class of each particle, seen among the others."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_uq.data import PARTICLE_CLASSES, SEMANTIC_CLASSES
from lightning_uq.data.inputs.converter import Converter
from lightning_uq.data.inputs.graphs.batches import GraphCollator
from lightning_uq.data.inputs.graphs.build import GraphConfig
from lightning_uq.data.inputs.graphs.converter import GraphConverter
from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS, Kind, Layout
from lightning_uq.data.loading.dataset import Collate
from lightning_uq.networks.activations import ACTIVATIONS
from lightning_uq.networks.gnn import GNNConfig, ParticleGNN
from lightning_uq.networks.meta_gnn import MetaGNN
from lightning_uq.tasks.config import TaskConfig
from lightning_uq.tasks.events import EventTask

_LOG_OFFSET = 0.3
# With it, neighbours lie about as far apart in the calorimetry as in the network's features.
_CALORIMETRY_WEIGHT = 7
# Few enough nodes and edges, over all passes, to stay in the processor's cache.
_ROWS_AT_A_TIME = 2**15


class MultiParticle(EventTask):
    """Classifies the particles of an event with a GNN, on the complete graph of them."""

    task = "mpv"
    classes = PARTICLE_CLASSES
    sections: ClassVar[dict[str, type]] = {"graph": GraphConfig, "model": GNNConfig}
    defaults: ClassVar = {"duq.signal": "electron"}
    architectures: ClassVar = {
        "1 round": {"model.rounds": 1},
        "wide": {"model.node_width": 192},
        "the paper's": {"model.architecture": "paper"},
        **ACTIVATIONS,
    }

    @classmethod
    def build_inputs(cls, config: TaskConfig) -> tuple[Converter, Collate]:
        return GraphConverter(config.graph), GraphCollator(config.graph)

    @property
    def node_channels(self) -> int:
        """The width of `nodes` in the call `network(nodes, edge_index, edges)`."""
        return NODE_LAYOUTS[self.config.graph.features].width + len(SEMANTIC_CLASSES)

    @property
    def edge_channels(self) -> int:
        return EDGE_LAYOUTS[self.config.graph.features].width

    def build_network(self) -> nn.Module:
        model, classes = self.config.model, len(self.classes)
        if model.architecture == "paper":
            raw = NODE_LAYOUTS[self.config.graph.features].width
            return MetaGNN(raw, self.edge_channels, classes, model)
        return ParticleGNN(self.node_channels, self.edge_channels, classes, model)

    def logits(self, network: nn.Module, batch: Any) -> Tensor:
        return network(*self._inputs(network, batch))

    def pass_logits(self, network: Any, batch: Any, count: int) -> Iterator[Tensor]:
        is_ours = type(network) in (ParticleGNN, MetaGNN)
        if not is_ours or type(self).logits is not MultiParticle.logits:
            return super().pass_logits(network, batch, count)
        nodes, edge_index, edges = self._inputs(network, batch)
        step = max(1, _ROWS_AT_A_TIME // (len(nodes) + len(edges))) if nodes.is_cpu else 64
        passes = network.sampler(nodes, edge_index, edges)
        return (passes(min(step, count - first)) for first in range(0, count, step))

    def novelty_features(self, network: Any, batch: Any) -> Tensor:
        if type(network) is not ParticleGNN or type(self).logits is not MultiParticle.logits:
            return super().novelty_features(network, batch)
        inputs = self._inputs(network, batch)
        # A network may drop what its classes do not need, such as how far a dE/dx is above a
        # proton's. So the particle's own calorimetry stands beside what the network makes of it.
        return torch.cat([network.encode(*inputs, rounds=2), self._calorimetry(inputs[0])], dim=1)

    def _calorimetry(self, nodes: Tensor) -> Tensor:
        columns = _columns(NODE_LAYOUTS[self.config.graph.features], Kind.MAGNITUDE, nodes)
        return _CALORIMETRY_WEIGHT * nodes.index_select(1, columns)

    def _inputs(self, network: nn.Module, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        if isinstance(network, MetaGNN):
            return batch.x.to(self.dtype), batch.edge_index, batch.edge_attr.to(self.dtype)
        features = self.config.graph.features
        shape = batch.x.index_select(1, _columns(NODE_LAYOUTS[features], Kind.CODE, batch.x))
        is_shape = shape == torch.arange(len(SEMANTIC_CLASSES), device=shape.device)
        nodes = torch.cat([_compress(batch.x, NODE_LAYOUTS[features]), is_shape], dim=1)
        edges = _compress(batch.edge_attr, EDGE_LAYOUTS[features])
        return nodes.to(self.dtype), batch.edge_index, edges.to(self.dtype)


def _columns(layout: Layout, kind: Kind, features: Tensor) -> Tensor:
    # A blocking copy would wait for the device.
    return torch.tensor(layout.columns(kind)).to(features.device, non_blocking=True)


def _compress(features: Tensor, layout: Layout) -> Tensor:
    """Take the log of counts, energies and distances, which span orders of magnitude."""
    columns = _columns(layout, Kind.MAGNITUDE, features)
    return features.index_copy(1, columns, (features.index_select(1, columns) + _LOG_OFFSET).log())
