from functools import partial

import pytest
import torch

from lightning_uq.data.inputs.graphs.build import complete_edges
from lightning_uq.networks import edges as edge_steps
from lightning_uq.networks.gnn import GNNConfig, ParticleGNN


@pytest.fixture
def network():
    torch.manual_seed(0)
    return ParticleGNN(6, 4, 5, GNNConfig(node_width=16, edge_width=8)).eval()


def graph(nodes):
    edge_index = torch.from_numpy(complete_edges(nodes))
    return torch.randn(nodes, 6), edge_index, torch.randn(edge_index.shape[1], 4)


def test_an_event_is_classified_the_same_in_any_batch(network):
    graphs = [graph(4), graph(1), graph(7)]
    nodes, links, edges = zip(*graphs, strict=True)
    edge_index = torch.cat([links[0], links[1] + 4, links[2] + 5], dim=1)
    together = network(torch.cat(nodes), edge_index, torch.cat(edges))
    torch.testing.assert_close(together, torch.cat([network(*each) for each in graphs]))


def test_the_order_of_particles_does_not_matter(network):
    nodes, edge_index, edges = graph(6)
    order = torch.randperm(6)
    shuffled = network(nodes[order], order.argsort()[edge_index], edges)
    torch.testing.assert_close(shuffled, network(nodes, edge_index, edges)[order])


def test_a_particle_hears_its_neighbours_and_its_edges(network):
    nodes, edge_index, edges = graph(3)
    network(nodes.requires_grad_(), edge_index, edges.requires_grad_())[0, 0].backward()
    assert nodes.grad.any(dim=1).all()
    assert edges.grad.any(dim=1).all()


def test_a_batch_of_one_particle_trains(network):
    network.train()(*graph(1)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_torch_scatter_changes_nothing(network, monkeypatch):
    torch_scatter = pytest.importorskip("torch_scatter")
    inputs = graph(9)
    results = []
    monkeypatch.setattr(edge_steps, "_has_loops", lambda *_: False)
    # torch-geometric turns to torch-scatter only on a GPU, so here it is put in by hand.
    for scatter in (edge_steps.scatter, partial(torch_scatter.scatter, dim=0)):
        monkeypatch.setattr(edge_steps, "scatter", scatter)
        logits = network(*inputs)
        results.append([logits, *torch.autograd.grad(logits.square().sum(), network.parameters())])
    torch.testing.assert_close(*results)
