"""The GNN's compiled loops give the bits of torch's own operations."""

import pytest
import torch

from lightning_uq.networks import edges
from lightning_uq.networks.gnn import GNNConfig, ParticleGNN


def both_ways(monkeypatch, compute):
    compiled = compute()
    monkeypatch.setattr(edges, "_has_loops", lambda *_: False)
    return compiled, compute()


def random_graph(seed):
    """Node 0 has no edge, and repeated edges tie for the maximum."""
    torch.manual_seed(seed)
    index, features = torch.randint(1, 12, (2, 60)), torch.randn(60, 4)
    return torch.randn(12, 6), index.repeat(1, 2), features.repeat(2, 1)


@pytest.mark.parametrize("seed", range(3))
def test_logits_and_gradients_are_the_same(monkeypatch, seed):
    def compute():
        graph = random_graph(seed)
        network = ParticleGNN(6, 4, 5, GNNConfig(node_width=16, edge_width=8))
        logits = network(*graph)
        gradients = torch.autograd.grad(logits.square().sum(), list(network.parameters()))
        with torch.no_grad():
            return logits, gradients, network.sampler(*graph)(3)

    torch.testing.assert_close(*both_ways(monkeypatch, compute), rtol=0, atol=0)


def test_second_derivatives_are_the_same(monkeypatch):
    def compute():
        nodes, index, features = random_graph(0)
        network = ParticleGNN(6, 4, 5, GNNConfig(node_width=16, edge_width=8))
        loss = network(nodes.requires_grad_(), index, features).square().sum()
        (slope,) = torch.autograd.grad(loss, nodes, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), nodes)

    torch.testing.assert_close(*both_ways(monkeypatch, compute), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("node", [-1, 3])
def test_an_edge_to_no_node_is_refused(node):
    with pytest.raises(IndexError, match="between nodes 0 to 2"):
        edges.pool_edges(torch.ones(2, 4), torch.tensor([0, node]), 3)
