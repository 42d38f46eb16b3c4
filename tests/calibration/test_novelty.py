import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from lightning_uq import InputError
from lightning_uq.calibration import fit_novelty
from lightning_uq.calibration.novelty import HeldOutDistances, ReferenceSet


@pytest.mark.parametrize("offset", [0, 1000])
def test_the_distance_is_scikit_learns(offset):
    training, items = np.split(offset + np.random.default_rng(0).normal(size=(2700, 12)), [2000])
    expected = NearestNeighbors(n_neighbors=5).fit(training).kneighbors(items)[0][:, -1]
    np.testing.assert_allclose(ReferenceSet(training).distances(items), expected, rtol=1e-4)


def test_p_values_by_hand():
    asked = np.array([0.5, 1, 1.5, 2, 3, 9])
    alone = HeldOutDistances.fit(np.array([2.0, 1, 3, 2]))
    assert alone(asked) * 5 == pytest.approx([5, 5, 4, 4, 2, 1])
    # The new event counts as two items of weight 3, beside a held-out weight of 8.
    weighted = HeldOutDistances.fit(np.array([2.0, 1, 3, 2]), [0, 0, 1, 1], [1, 1, 3, 3])
    assert weighted(asked) * 14 == pytest.approx([14, 14, 13, 13, 9, 6])


@given(st.integers(0, 99), st.sampled_from([3, 100, 20_000]), st.booleans())
def test_keeping_fewer_steps_hardly_raises_a_p_value_and_never_lowers_it(seed, items, has_ties):
    rng = np.random.default_rng(seed)
    held_out = rng.normal(size=items).round(1 if has_ties else 12)
    asked = np.r_[rng.normal(size=20) * 2, held_out[:20]]
    exact = (1 + (held_out >= asked[:, None]).sum(axis=1)) / (1 + items)
    ratio = HeldOutDistances.from_record(HeldOutDistances.fit(held_out).record())(asked) / exact
    assert ((ratio > 1 - 1e-9) & (ratio < 1.005)).all()


def test_a_cut_loses_its_share_of_items_that_come_in_events():
    rng, lost, items = np.random.default_rng(0), 0, 0

    def draw(events):
        sizes = rng.integers(1, 20, events)
        # Large events lie further out, so a mean over events would lose too many items.
        centres = (rng.normal(size=events) + sizes / 10).repeat(sizes)
        return centres + rng.normal(size=sizes.sum()) / 2, np.arange(events).repeat(sizes)

    for _ in range(300):
        p_values = HeldOutDistances.fit(*draw(200))(draw(200)[0])
        lost, items = lost + (p_values <= 0.05).sum(), items + len(p_values)
    assert lost / items == pytest.approx(0.05 - 0.5 / 200, abs=0.004)


def test_features_that_are_not_finite_are_the_most_novel():
    novelty = fit_novelty(*np.random.default_rng(0).normal(size=(2, 99, 2)))
    assert novelty([[np.nan, 0], [np.inf, 0], [1e30, 0], [50, 0]]) == pytest.approx([0.01] * 4)
    assert novelty(np.zeros((0, 2))).shape == (0,)
    with pytest.raises(InputError, match="2 wide"):
        novelty(np.zeros((1, 3)))
