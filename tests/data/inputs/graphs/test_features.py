from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from lightning_uq import InputError
from lightning_uq.data.inputs.graphs import build, closest
from lightning_uq.data.inputs.graphs.build import GraphConfig, build_graph, complete_edges
from lightning_uq.data.inputs.graphs.closest import closest_pairs
from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.inputs.graphs.symmetry import CubeSymmetries
from tests.factories import event_of, line


def test_two_lines_by_hand():
    event = event_of(
        line((50, 50, 50), (1, 0, 0), 5),
        line((57, 54, 50), (0, 1, 0), 2),
        energy=[1, 1, 1, 1, 6, 2, 2],
        start=[(50.2, 49.9, 50), (57, 55, 50)],
        end=[(54, 50, 50), (57, 54, 50)],
    )
    graph = build_graph(event, GraphConfig())
    node, edge = graph.nodes[0], graph.edges[0]
    np.testing.assert_allclose(node[:12], [2, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(np.abs(node[12:15]), [1, 0, 0])
    np.testing.assert_allclose(node[15:28], [5, 2, 2, 1, 0, 0, 0, 4, 0, 0, 1, 0, 0])
    np.testing.assert_allclose(node[28:], [10, 4 / 3, 2.5, 2.5, 2.5, 3, 2.5, 2.5, 2.5])
    np.testing.assert_allclose(edge[:10], [4, 0, 0, 7, 4, 0, -0.6, -0.8, 0, 5])
    np.testing.assert_allclose(edge[10:19], [0.36, 0.48, 0, 0.48, 0.64, 0, 0, 0, 0])
    np.testing.assert_allclose(edge[19:], np.sqrt([74, 65, 34, 25]))
    np.testing.assert_allclose(graph.edges[1, :10], [7, 4, 0, 4, 0, 0, 0.6, 0.8, 0, 5])


@pytest.mark.parametrize("width", [4, 30, 700])
def test_the_trees_of_large_particles_find_the_same_pairs_even_in_ties(monkeypatch, width):
    rng, sizes = np.random.default_rng(width), [300, 1, 40, 900, 17, 500]
    clouds = [rng.integers(width, size=(size, 3)) + rng.integers(width, size=3) for size in sizes]
    points = np.concatenate([cloud[np.lexsort(cloud.T[::-1])] for cloud in clouds]) - 383.5
    bounds = np.cumsum([0, *sizes])
    by_boxes = closest_pairs(points, bounds)
    monkeypatch.setattr(closest, "_LARGE_VOXELS", 20)
    by_trees = closest_pairs(points, bounds)
    np.testing.assert_array_equal(by_trees, by_boxes)
    for i, j in permutations(range(len(sizes)), 2):
        gap = np.linalg.norm(points[by_trees[i, j]] - points[by_trees[j, i]])
        assert gap == pytest.approx(cdist(clouds[i], clouds[j]).min())


def test_too_many_voxels_for_so_many_particles_are_refused(monkeypatch):
    monkeypatch.setattr(build, "MAX_NODES_TIMES_VOXELS", 19)
    event = event_of(line((0, 0, 0), (1, 0, 0), 5), line((0, 9, 0), (1, 0, 0), 5))
    with pytest.raises(InputError, match="2 particles × 10 voxels is past the limit"):
        build_graph(event, GraphConfig())


def test_the_papers_features_lead_the_extended_ones(multi_events):
    paper = build_graph(multi_events[0], GraphConfig(features="paper"))
    extended = build_graph(multi_events[0], GraphConfig())
    assert (paper.nodes.shape[1], paper.edges.shape[1]) == (28, 19)
    np.testing.assert_array_equal(paper.nodes, extended.nodes[:, :28])
    np.testing.assert_array_equal(paper.edges, extended.edges[:, :19])


def test_simulated_particles_match_a_direct_calculation(multi_events):
    for event in multi_events[:8]:
        graph = build_graph(event, GraphConfig())
        clouds = [event.coords[event.particle == row] - 383.5 for row in graph.particle]
        gaps = [cdist(clouds[i], clouds[j]).min() for i, j in complete_edges(len(clouds)).T]
        np.testing.assert_allclose(graph.edges[:, 9], gaps, rtol=1e-6)
        for node, row, cloud in zip(graph.nodes, graph.particle, clouds, strict=True):
            energy = event.energy[event.particle == row].astype(float)
            summary = [*cloud.mean(0), len(cloud), energy.mean(), energy.std(), energy.sum()]
            np.testing.assert_allclose(
                node[[0, 1, 2, 15, 16, 17, 28]], summary, atol=1e-4, rtol=1e-5
            )
            if len(cloud) > 20:
                centred = cloud - cloud.mean(0)
                _, singular, (axis, *_) = np.linalg.svd(centred, full_matrices=False)
                along = centred @ axis
                axis *= np.sign(along @ np.linalg.norm(centred - np.outer(along, axis), axis=1))
                inertia = centred.T @ centred / singular[0] ** 2
                np.testing.assert_allclose(node[3:12], inertia.ravel(), atol=1e-5)
                straightness = 1 - (singular[1] / singular[0]) ** 2
                np.testing.assert_allclose(node[12:15], straightness * axis, atol=1e-5)


walks = st.integers(1, 150).flatmap(lambda n: arrays(int, (n, 3), elements=st.integers(-4, 4)))


@given(st.lists(walks, min_size=2, max_size=4))
def test_the_pruned_search_finds_the_closest_pair(steps):
    clouds = [np.cumsum(each, axis=0) + 7.0 * index for index, each in enumerate(steps)]
    points = np.concatenate(clouds)
    closest = closest_pairs(points, np.cumsum([0, *map(len, clouds)]))
    for i, j in permutations(range(len(clouds)), 2):
        found = np.linalg.norm(points[closest[i, j]] - points[closest[j, i]])
        assert found == pytest.approx(cdist(clouds[i], clouds[j]).min())


def test_single_voxels_that_coincide_give_zeros_and_no_nan():
    graph = build_graph(event_of([(50, 50, 50)], [(50, 50, 50)]), GraphConfig())
    assert np.flatnonzero(graph.nodes[0]).tolist() == [15, 16, 18, 28]
    assert not graph.edges.any()


@pytest.mark.parametrize("bragg_peak_first", [False, True])
def test_a_track_without_truth_ends_at_its_bragg_peak(bragg_peak_first):
    energy = np.linspace(1, 5, 30)[:: -1 if bragg_peak_first else 1]
    node = build_graph(
        event_of(line((50, 50, 50), (0, 0, 1), 30), energy=energy), GraphConfig()
    ).nodes[0]
    assert node[[21, 24]].tolist() == ([29, 0] if bragg_peak_first else [0, 29])


@pytest.mark.parametrize("heading", [1, -1])
def test_a_shower_without_truth_starts_at_its_tip(heading):
    cone = np.concatenate(
        [line((50, 50, 50), (4 * heading, y, 0), 10)[abs(y) :] for y in (-1, 0, 1)]
    )
    assert not build_graph(event_of(cone, shape=[0]), GraphConfig()).nodes[0, 19:22].any()


def test_the_order_of_voxels_does_not_matter(multi_events):
    event = multi_events[1]
    order = np.random.default_rng(0).permutation(len(event))
    columns = ("coords", "energy", "semantic", "particle")
    shuffled = replace(event, **{name: getattr(event, name)[order] for name in columns})
    config = GraphConfig(end_points="geometric")
    np.testing.assert_equal(vars(build_graph(event, config)), vars(build_graph(shuffled, config)))


def test_turning_features_equals_turning_the_image():
    rng = np.random.default_rng(5)
    clouds = [rng.integers(0, 700, 3) + rng.integers(0, [60, 25, 9], (40, 3)) for _ in range(3)]
    energy = rng.uniform(0.1, 3, 120)

    def graph(axes, signs):
        turned = [(cloud[:, axes] - 383.5) * signs + 383.5 for cloud in clouds]
        return build_graph(event_of(*turned, energy=energy, grid=(768,) * 3), GraphConfig())

    original = graph((0, 1, 2), 1)
    nodes, edges = (CubeSymmetries(each["extended"]) for each in (NODE_LAYOUTS, EDGE_LAYOUTS))
    for turn, symmetry in enumerate(product(permutations(range(3)), product((1, -1), repeat=3))):
        expected = graph(*symmetry)
        np.testing.assert_allclose(nodes.apply(original.nodes, turn), expected.nodes, atol=1e-4)
        np.testing.assert_allclose(edges.apply(original.edges, turn), expected.edges, atol=1e-4)
