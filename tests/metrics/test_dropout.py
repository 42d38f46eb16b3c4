import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm

from lightning_uq import InputError
from lightning_uq.metrics import (
    EfficiencyBands,
    cut_for_efficiency,
    cut_significance,
    discriminant,
    interval,
    significance,
)

# An ideal standard normal sample, so that no test here is statistical.
GAUSSIAN = norm.ppf((np.arange(20_001) + 0.5) / 20_001)


def one_item(*columns):
    return np.column_stack(columns)[:, None]


def test_a_case_worked_by_hand_takes_the_facing_sides_and_each_passes_own_rival():
    own = [0.2, 0.5, 0.6, 0.7, 0.9]
    samples = one_item(own, [0.7, 0.1, 0.3, 0.1, 0.04], [0.1, 0.4, 0.1, 0.2, 0.06])
    # Of five sorted values, the quantiles lie 0.6346 past the first, and 0.3654 past the fourth.
    own_low = 0.2 + 0.63462 * 0.3
    rival_high = 0.4 + 0.36538 * 0.3  # the rivals are 0.06, 0.2, 0.3, 0.4 and 0.7
    right = significance(samples, [0])
    assert right.z[0] == pytest.approx(0.3 / np.hypot(0.6 - own_low, rival_high - 0.3), rel=1e-4)
    assert right.observed[0] == 0.8
    # Class 1 has the median 0.1. Its rivals are 0.2, 0.5, 0.6, 0.7 and 0.9.
    own_high = 0.3 + 0.36538 * 0.4
    wrong = significance(samples, [1])
    assert wrong.z[0] == pytest.approx(-0.5 / np.hypot(own_high - 0.1, 0.6 - own_low), rel=1e-4)
    assert wrong.observed[0] == 0.2


@pytest.mark.parametrize("centre", ["median", "mean"])
@pytest.mark.parametrize("gap", [-0.02, 0.0, 0.05])
def test_independent_gaussians_close(centre, gap):
    own = 0.42 + gap + 0.015 * GAUSSIAN
    rival = 0.42 + 0.01 * np.random.default_rng(0).permutation(GAUSSIAN)
    found = significance(one_item(own, rival, 1 - own - rival), [0], centre)
    assert found.z[0] == pytest.approx(gap / np.hypot(0.015, 0.01), abs=2e-3)
    assert found.calculated[0] == pytest.approx(found.observed[0], abs=0.01)


@pytest.mark.parametrize("centre", ["median", "mean", "mode"])
def test_intervals_of_no_width(centre):
    samples = np.tile([[0.7, 0.3], [0.1, 0.9], [0.5, 0.5]], (7, 1, 1))
    found = significance(samples, [0, 0, 0], centre)
    assert found.z.tolist() == [np.inf, -np.inf, 0]
    assert found.calculated.tolist() == found.observed.tolist() == [1, 0, 0.5]
    at_cut = cut_significance(np.tile([0.3, 0.1, 0.0], (7, 1)), 0.1, centre)
    assert at_cut.calculated.tolist() == at_cut.observed.tolist() == [1, 0, 0]


def test_the_three_centres_of_a_lognormal():
    values = np.exp(0.5 * GAUSSIAN)
    found = [float(interval(values, centre).centre) for centre in ("median", "mean", "mode")]
    assert found == pytest.approx([1, np.exp(0.125), np.exp(-0.25)], abs=5e-3)
    assert (interval(values).low, interval(values).high) == pytest.approx(np.exp([-0.5, 0.5]), 1e-3)
    wide = interval(values, sigmas=2)
    assert (wide.low, wide.high) == pytest.approx(np.exp([-1, 1]), 1e-3)


@given(st.integers(0, 1000), st.integers(2, 30), st.integers(2, 5))
def test_the_order_of_passes_and_of_classes_does_not_matter(seed, passes, classes):
    rng = np.random.default_rng(seed)
    samples, label = rng.dirichlet(np.ones(classes), (passes, 6)), rng.integers(classes, size=6)
    order = rng.permutation(classes)
    other = significance(torch.tensor(rng.permutation(samples)[..., order]), order.argsort()[label])
    np.testing.assert_allclose(other.z, significance(samples, label).z)
    np.testing.assert_array_equal(other.observed, (samples.argmax(axis=2) == label).mean(axis=0))
    answer = samples.mean(axis=0).argmax(axis=1)
    np.testing.assert_array_equal(significance(samples).z, significance(samples, answer).z)


def test_the_closure_of_two_classes_where_a_true_84_percent_reads_as_92():
    own = np.column_stack([0.55 + 0.05 * GAUSSIAN, 0.45 + 0.05 * GAUSSIAN, 0.9 + 0.001 * GAUSSIAN])
    found = significance(np.stack([own, 1 - own], axis=2), [0, 0, 0])
    assert (found.z[0], found.observed[0]) == pytest.approx((np.sqrt(2), 0.8413), abs=1e-3)
    miss = norm.cdf(np.sqrt(2)) - norm.cdf(1)
    expected = {"calculated": 2 / 3, "observed": 2 / 3, "residual_mean": 0, "undecided": 2 / 3}
    expected |= {"residual_width": miss * np.sqrt(2 / 3), "undecided_width": miss}
    assert found.closure() == pytest.approx(expected, abs=1e-3)


def test_the_discriminant_is_dl1s_and_stays_finite():
    samples = [[[0.2, 0.3, 0.5], [0, 0, 1], [1, 0, 0]]]
    scores = discriminant(samples, 2, [0.92, 0.08])[0]
    assert scores[0] == pytest.approx(np.log(0.5 / (0.08 * 0.3 + 0.92 * 0.2)))
    assert -np.inf < scores[2] < -700 < 700 < scores[1] < np.inf
    assert discriminant(samples, 0)[0, 0] == pytest.approx(np.log(0.2 / 0.4))


def test_a_cut_takes_the_side_of_the_interval_that_faces_it():
    skewed = np.where(GAUSSIAN < 0, GAUSSIAN, 3 * GAUSSIAN)[:, None]
    for cut, z in ((-1.5, 1.5), (1.5, -0.5)):
        found = cut_significance(skewed, cut)
        assert (found.z[0], found.observed[0]) == pytest.approx((z, norm.cdf(z)), abs=1e-3)


def test_a_cut_from_few_items_has_its_efficiency_on_average():
    drawn = np.random.default_rng(0).random((4000, 12))
    cuts = [cut_for_efficiency(each, 0.85) for each in drawn]
    assert 1 - np.mean(cuts) == pytest.approx(0.85, abs=0.005)


def test_the_correlated_band_keeps_its_width_and_the_per_pass_band_shrinks():
    def bands(items):
        centres = norm.ppf((np.arange(items) + 0.5) / items)
        scores = centres + 0.5 * np.random.default_rng(0).normal(size=(2000, items))
        found = EfficiencyBands(0, [0, 1, 2])
        for part in np.array_split(scores, 3, axis=1):
            found.update(part, np.full(part.shape[1], 0.5))
        return found.compute()

    few, many = bands(200), bands(3200)
    assert many["items"].tolist() == [3200, 0]
    assert np.isnan(many["efficiency"][1])
    for each in (few, many):
        ends = [each[name][0] for name in ("correlated_low", "efficiency", "correlated_high")]
        assert ends == pytest.approx(norm.cdf([-0.5, 0, 0.5]), abs=0.012)
    # An item passes with p = Φ(2x), and the mean of p (1 − p) is 1/4 − asin(0.8) / 2π.
    sigma = np.sqrt(0.25 - np.arcsin(0.8) / (2 * np.pi))
    widths = [(each["pass_high"][0] - each["pass_low"][0]) / 2 for each in (few, many)]
    assert widths == pytest.approx(sigma / np.sqrt([200, 3200]), rel=0.12)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p: significance(np.log(p), [0, 0]), "Apply softmax"),
        (lambda p: significance(p[0], [0, 0]), r"\[passes, items, classes\]"),
        (lambda p: significance(p, [0, -1]), "Leave out the items"),
        (lambda p: significance(p[:1], [0, 0]), "two or more passes"),
        (lambda p: significance(p, [0, 0], "middle"), "median, mean, mode"),
        (lambda p: discriminant(p, 0, [0.5, 0.2]), "add up to 1"),
        (lambda p: interval(p, sigmas=0), "above 0"),
        (lambda p: discriminant(p, 3), "from 0 to 2"),
        (lambda p: cut_for_efficiency(p[0, 0], 77), "fraction"),
        (lambda p: EfficiencyBands(0, [1, 1]), "rising"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(InputError, match=words):
        call(softmax(np.random.default_rng(0).normal(size=(4, 2, 3)), axis=2))
