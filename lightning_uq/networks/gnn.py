"""The particle GNN: rounds of edge and node updates on a complete graph."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch_geometric.nn import BatchNorm
from torch_geometric.utils import scatter

from lightning_uq.settings import between, choice, fraction

SLOPE = 0.1


@dataclass
class GNNConfig:
    architecture: str = choice("residual", "residual", "paper")
    node_width: int = between(96, 1, 4096)
    edge_width: int = between(32, 1, 4096)
    rounds: int = between(3, 0, 32)
    dropout: float = fraction(0.1)


class ParticleGNN(nn.Module):
    """Class logits `[nodes, classes]` from node and edge features."""

    def __init__(self, node_inputs: int, edge_inputs: int, classes: int, config: GNNConfig) -> None:
        super().__init__()
        nodes, edges = config.node_width, config.edge_width
        self.embed_nodes = nn.Sequential(_norm(node_inputs), _mlp(node_inputs, nodes, 0.0))
        self.embed_edges = nn.Sequential(_norm(edge_inputs), nn.Linear(edge_inputs, edges))
        self.rounds = nn.ModuleList(
            _Round(nodes, edges, config.dropout) for _ in range(config.rounds)
        )
        self.head = nn.Sequential(
            _norm(nodes),
            nn.LeakyReLU(SLOPE),
            nn.Dropout(config.dropout),
            nn.Linear(nodes, classes),
        )

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        nodes, edges = self.embed_nodes(nodes), self.embed_edges(edges)
        for update in self.rounds:
            nodes, edges = update(nodes, edge_index, edges)
        return self.head(nodes)


class _Round(nn.Module):
    def __init__(self, node_width: int, edge_width: int, dropout: float) -> None:
        super().__init__()
        self.norm = _norm(node_width)
        self.from_source = nn.Linear(node_width, edge_width, bias=False)
        self.from_target = nn.Linear(node_width, edge_width, bias=False)
        self.from_edge = nn.Linear(edge_width, edge_width)
        self.to_edge = nn.Sequential(nn.LeakyReLU(SLOPE), nn.Linear(edge_width, edge_width))
        self.to_node = _mlp(node_width + 2 * edge_width, node_width, dropout)

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        source, target = edge_index
        normed = self.norm(nodes)
        # One linear map of [source, target, edge], with the node parts done once for each node.
        # Unlike plain indexing, index_select has a repeatable gradient on the CPU.
        edges = edges + self.to_edge(
            self.from_source(normed).index_select(0, source)
            + self.from_target(normed).index_select(0, target)
            + self.from_edge(edges)
        )
        # The maximum lets one telling neighbour, such as a Michel electron, be heard in a crowd.
        heard = [scatter(edges, target, dim_size=len(nodes), reduce=how) for how in ("mean", "max")]
        return nodes + self.to_node(torch.cat([normed, *heard], dim=1)), edges


def _norm(width: int) -> nn.Module:
    return BatchNorm(width, allow_single_element=True)


def _mlp(inputs: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width, bias=False),
        _norm(width),
        nn.LeakyReLU(SLOPE),
        nn.Dropout(dropout),
        nn.Linear(width, width),
    )
