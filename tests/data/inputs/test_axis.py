import numpy as np
import pytest

from lightning_uq.data import open_events, sample_path
from lightning_uq.data.inputs.images.axis import axis_features
from tests.factories import line


@pytest.fixture(scope="module")
def electrons():
    return [each for each in open_events(sample_path("single"))[:150] if each.particles.pid[0] == 1]


def test_an_arrow_by_hand():
    barbs = [(40, y, 0) for y in (-2, -1, 1, 2)]
    coords = np.concatenate([line((0, 0, 0), (1, 0, 0), 41), barbs, [(-10, 0, 0)]])
    tail, barb, blip = axis_features(coords, np.ones(46))[[0, 41, 45]]
    far = np.arcsinh(20) / 2 - 1.5
    assert tail == pytest.approx([-1.5, far, -0.5, 2])
    assert barb == pytest.approx([far, -1.5, np.log(3) / 2 - 0.5, 2 * np.exp(-40 / 6)])
    assert blip[[0, 3]] == pytest.approx([np.arcsinh(-5) / 2 - 1.5, 2 * np.exp(-10 / 6)])


def test_it_finds_where_most_electrons_start(electrons):
    marked = []
    for event in electrons:
        start = np.abs(event.coords - event.particles.start[0]).sum(axis=1).argmin()
        marked.append(axis_features(event.coords, event.energy)[start, 3] > 1.5)
    assert np.mean(marked) > 0.8


def test_it_ignores_symmetries_shifts_order_and_repeats(electrons):
    for event in electrons[:5]:
        rows = np.tile(np.random.default_rng(0).permutation(len(event)), 2)
        moved = event.coords[rows][:, [2, 0, 1]] * [1, -1, 1] - 77
        expected = axis_features(event.coords, event.energy)[rows]
        np.testing.assert_allclose(
            axis_features(moved, event.energy[rows] / 2), expected, atol=1e-6
        )


@pytest.mark.parametrize("voxels", [0, 1, 2])
def test_tiny_and_dark_images_give_finite_numbers(voxels):
    places = axis_features(np.eye(3, dtype=int)[:voxels], np.zeros(voxels))
    assert places.shape == (voxels, 4)
    assert np.isfinite(places).all()
