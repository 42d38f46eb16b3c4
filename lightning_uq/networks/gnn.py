"""The particle GNN: rounds of edge and node updates on a complete graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import BatchNorm

from lightning_uq.networks.activations import activation, activation_choice
from lightning_uq.networks.edges import add_ends, pool_edges
from lightning_uq.runtime.precision import at_least_float32
from lightning_uq.runtime.settings import between, choice, fraction
from lightning_uq.sparse.layers import Dropout

_SLOPE = 0.1


@dataclass
class GNNConfig:
    architecture: str = choice("residual", "residual", "paper")
    node_width: int = between(96, 1, 4096)
    edge_width: int = between(32, 1, 4096)
    rounds: int = between(3, 0, 32)
    dropout: float = fraction(0.1)
    activation: str = activation_choice()

    def activate(self) -> nn.Module:
        return activation(self.activation, _SLOPE)


class ParticleGNN(nn.Module):
    """Maps node and edge features to class logits `[nodes, classes]`."""

    def __init__(self, node_inputs: int, edge_inputs: int, classes: int, config: GNNConfig) -> None:
        super().__init__()
        nodes, edges = config.node_width, config.edge_width
        self.embed_nodes = nn.Sequential(Norm(node_inputs), _mlp(node_inputs, config, 0.0))
        self.embed_edges = nn.Sequential(Norm(edge_inputs), nn.Linear(edge_inputs, edges))
        self.rounds: Any = nn.ModuleList(_Round(config) for _ in range(config.rounds))
        self.head = nn.Sequential(
            Norm(nodes), config.activate(), PassDropout(config.dropout), nn.Linear(nodes, classes)
        )

    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Tensor:
        return self.head(self.encode(nodes, edge_index, edges))

    def encode(
        self, nodes: Tensor, edge_index: Tensor, edges: Tensor, rounds: int | None = None
    ) -> Tensor:
        """Return the nodes' features after so many rounds, or after all."""
        nodes, edges = self.embed_nodes(nodes), self.embed_edges(edges)
        for update in list(self.rounds)[:rounds]:
            pooled, edges = update.gather(nodes, edge_index, edges)
            nodes = nodes + update.to_node(pooled)
        return nodes

    def sampler(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> Callable[[int], Tensor]:
        """Return a function that runs n dropout passes, and gives logits `[n, nodes, classes]`.

        Features are `[rows, passes, width]`. All that precedes the first dropout is done once.
        """
        start, edges = self.embed_nodes(nodes)[:, None], self.embed_edges(edges)[:, None]
        first = self.rounds[0].gather(start, edge_index, edges) if self.rounds else (start, edges)

        def passes(count: int) -> Tensor:
            nodes, (pooled, edges) = start.expand(-1, count, -1), first
            for number, update in enumerate(self.rounds):
                if number:
                    pooled, edges = update.gather(nodes, edge_index, edges)
                nodes = update.to_node(pooled.expand(-1, count, -1)).add_(nodes)
            return self.head(nodes).transpose(0, 1)

        return passes


class _Round(nn.Module):
    def __init__(self, config: GNNConfig) -> None:
        super().__init__()
        node_width, edge_width = config.node_width, config.edge_width
        self.norm = Norm(node_width)
        self.from_source = nn.Linear(node_width, edge_width, bias=False)
        self.from_target = nn.Linear(node_width, edge_width, bias=False)
        self.from_edge = nn.Linear(edge_width, edge_width)
        self.to_edge = nn.Sequential(config.activate(), nn.Linear(edge_width, edge_width))
        self.to_node = _mlp(node_width + 2 * edge_width, config, config.dropout)

    def gather(self, nodes: Tensor, edge_index: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Update the edges, and pool them at each node. Return `to_node`'s input and the edges."""
        normed = self.norm(nodes)
        # One linear map of [source, target, edge], with the node parts done once for each node.
        # Their gradients are sums over edges, which half precision would spoil.
        sources = at_least_float32(self.from_source(normed))
        targets = at_least_float32(self.from_target(normed))
        # A module that is cast to half precision has no autocast to narrow them again.
        dtype = normed.dtype
        hidden = add_ends(self.from_edge(edges.to(dtype)), sources, targets, edge_index)
        edges = at_least_float32(self.to_edge(hidden.to(dtype))).add_(edges)
        # The maximum keeps one telling neighbour, such as a Michel electron, that a mean dilutes.
        mean, largest, edges = pool_edges(edges, edge_index[1], len(nodes))
        return torch.cat([normed, mean, largest], dim=-1).to(dtype), edges


class Norm(BatchNorm):
    """Batch norm that also takes a single row, or MC passes as `[rows, passes, width]`."""

    def __init__(self, width: int) -> None:
        super().__init__(width, allow_single_element=True)

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim == 2:
            return super().forward(features)
        return super().forward(features.flatten(0, 1)).view(features.shape)


class PassDropout(Dropout):
    """Uses the fast mask only for stacked MC passes, so a seed keeps training the same weights."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if input.ndim > 2 else nn.Dropout.forward(self, input)


def _mlp(inputs: int, config: GNNConfig, dropout: float) -> nn.Module:
    width = config.node_width
    return nn.Sequential(
        nn.Linear(inputs, width, bias=False),
        Norm(width),
        config.activate(),
        PassDropout(dropout),
        nn.Linear(width, width),
    )
