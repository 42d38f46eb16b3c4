"""The GNN of Koh et al.: plain rounds of edge and node MLPs, scaled only by batch norm."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from lightning_uq.networks.gnn import GNNConfig, Norm, PassDropout
from lightning_uq.runtime.precision import at_least_float32


class MetaGNN(nn.Module):
    """Gives class logits `[nodes, classes]`. With no dropout, it is the network of Koh et al."""

    def __init__(self, node_inputs: int, edge_inputs: int, classes: int, config: GNNConfig) -> None:
        super().__init__()
        hidden = config.node_width, config.edge_width
        widths = [(node_inputs, edge_inputs)] + [hidden] * config.rounds
        self.rounds = nn.ModuleList(_MetaRound(*before, config) for before in widths[:-1])
        self.head = nn.Sequential(PassDropout(config.dropout), nn.Linear(widths[-1][0], classes))

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        return self.head(self._encode(nodes, edge_index, edges))

    def sampler(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Callable[[int], Tensor]:
        """As `ParticleGNN.sampler`. Only the head drops units, so only it is repeated."""
        encoded = self._encode(nodes, edge_index, edges)
        return lambda count: self.head(encoded.expand(count, -1, -1))

    def _encode(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        for update in self.rounds:
            nodes, edges = update(nodes, edge_index, edges)
        return nodes


class _MetaRound(nn.Module):
    def __init__(self, node_inputs: int, edge_inputs: int, config: GNNConfig) -> None:
        super().__init__()
        self.norm = Norm(node_inputs)
        self.to_edge = _mlp(2 * node_inputs + edge_inputs, config.edge_width, config)
        self.to_message = _mlp(node_inputs + config.edge_width, config.node_width, config)
        self.to_node = _mlp(node_inputs + config.node_width, config.node_width, config)

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        nodes = at_least_float32(self.norm(nodes))
        source, target = (nodes.index_select(0, rows) for rows in edge_index)
        edges = self.to_edge(torch.cat([source, target, edges], dim=1))
        messages = at_least_float32(self.to_message(torch.cat([source, edges], dim=1)))
        pooled = scatter(messages, edge_index[1], dim_size=len(nodes), reduce="mean")
        return self.to_node(torch.cat([nodes, pooled], dim=1)), edges


def _mlp(inputs: int, width: int, config: GNNConfig) -> nn.Module:
    layers: list[nn.Module] = []
    for before in (inputs, width, width):
        layers += [Norm(before), nn.Linear(before, width), config.activate()]
    return nn.Sequential(*layers[:-1])
