from dataclasses import replace

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data.inputs.graphs.build import GraphConfig, build_graph
from tests.factories import event_of, line


@pytest.fixture
def event():
    """A vertex muon and photon, a secondary proton, a cosmic, a Michel, two deltas and a kaon."""
    sizes = [20, 20, 20, 20, 20, 12, 4, 20]
    return event_of(
        *[line((0, 10 * row, 0), (1, 0, 0), size) for row, size in enumerate(sizes)],
        shape=[1, 0, 1, 1, 2, 3, 3, 1],
        pid=[2, 0, 4, 2, 1, 1, 1, -1],
        primary=[True, True, False, True, False, False, False, True],
        interaction=[0, 0, 0, 1, 1, 0, 0, 0],
    )


@pytest.mark.parametrize(
    ("scored", "labels"),
    [
        ("tracks_and_showers", [2, 0, 4, 2, -1, -1, -1]),
        ("vertex_primaries", [2, 0, -1, -1, -1, -1, -1]),
    ],
)
def test_which_particles_are_scored(event, scored, labels):
    graph = build_graph(event, GraphConfig(scored=scored))
    assert graph.label.tolist() == labels
    assert graph.particle.tolist() == [0, 1, 2, 3, 4, 5, 7]


def test_small_delta_rays_can_be_kept(event):
    assert len(build_graph(event, GraphConfig(min_delta_voxels=0)).nodes) == 8


def test_no_label_reaches_an_input(multi_events):
    event = multi_events[2]
    truth = event.particles
    others = ("pid", "pdg", "primary", "interaction", "kinetic_energy")
    blind = replace(truth, **{name: np.zeros_like(getattr(truth, name)) for name in others})
    before, after = (
        build_graph(e, GraphConfig()) for e in (event, replace(event, particles=blind))
    )
    np.testing.assert_equal([before.nodes, before.edges], [after.nodes, after.edges])


def test_shape_and_end_points_can_be_switched_off(multi_events):
    event = multi_events[2]
    truth = event.particles
    blind = replace(
        event,
        semantic=np.zeros_like(event.semantic),
        particles=replace(
            truth, shape=np.zeros_like(truth.shape), start=truth.end, end=truth.start
        ),
    )
    config = GraphConfig(shape=False, end_points="geometric", min_delta_voxels=0)
    before, after = build_graph(event, config), build_graph(blind, config)
    np.testing.assert_equal([before.nodes, before.edges], [after.nodes, after.edges])


def test_a_graph_past_the_limit_is_refused():
    with pytest.raises(InputError, match="1,001 particles is past the limit"):
        build_graph(event_of(*line((0, 0, 0), (1, 0, 0), 1001)[:, None]), GraphConfig())
