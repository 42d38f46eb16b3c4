import numpy as np
import pytest
from scipy import ndimage

from lightning_uq import InputError
from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.inputs.images import context
from lightning_uq.data.inputs.images.context import voxel_context
from tests.factories import line


def test_touching_groups_equal_scipys_labels():
    lit = np.random.default_rng(0).random((12, 12, 12)) < 0.08
    labels, count = ndimage.label(lit, np.ones((3, 3, 3)))
    group, sizes = touching_groups(np.argwhere(lit) - 5, np.zeros(lit.sum(), int))
    assert len(sizes) == len(set(zip(group, labels[lit], strict=True))) == count


def test_a_line_and_a_blip_by_hand():
    coords = np.concatenate([line((0, 0, 0), (1, 0, 0), 61), [(0, 20, 0)]])
    end, middle, blip = voxel_context(coords, np.full(62, 2.0))[[0, 30, 61]]
    thin = [np.log(0.05) / 2] * 6
    assert end[:5] == pytest.approx([np.log(61) / 2 - 2, 0, np.log(2.01) + 1, 0, np.log(2) / 2])
    assert middle[5:8] == pytest.approx(np.log(2 * np.array([7 / 3, 17 / 8, 49 / 24]) + 0.01))
    assert end[8:] == pytest.approx([*thin, 2, 2, 2])
    assert middle[8:] == pytest.approx([*thin, 0, 0, 0])
    assert blip[:2] == pytest.approx([-2, 1])


def test_an_image_done_in_parts_has_the_same_context(multi_events, monkeypatch):
    coords, energy = multi_events[0].coords - 400, multi_events[0].energy
    whole = voxel_context(coords, energy)
    monkeypatch.setattr(context, "_PART_VOXELS", 50)
    np.testing.assert_allclose(voxel_context(coords, energy), whole, atol=1e-9)


def test_a_solid_block_is_refused_with_the_cure():
    coords = np.argwhere(np.ones((48, 48, 48)))
    with pytest.raises(InputError, match=r"110,592 voxels make 1.2e\+10 .* image.context=false"):
        voxel_context(coords, np.ones(len(coords)))


def test_context_ignores_symmetries_shifts_order_and_repeats(multi_events):
    event = multi_events[0]
    rows = np.tile(np.random.default_rng(0).permutation(len(event)), 2)
    moved = event.coords[rows][:, [2, 0, 1]] * [1, -1, 1] - 77
    expected = voxel_context(event.coords, event.energy)[rows]
    np.testing.assert_allclose(voxel_context(moved, event.energy[rows] / 2), expected, atol=1e-5)
