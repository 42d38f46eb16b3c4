import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from lightning_uq import InputError
from lightning_uq.calibration import Sample, correct_to_shares, estimate_shares, fit_prior_scaling
from lightning_uq.calibration.sample import SampleCollector

CENTRES = np.array([[0, 0], [2.5, 0], [0, 3]])
SOURCE, TARGET = np.array([0.3, 0.3, 0.4]), np.array([0.02, 0.68, 0.3])


def draw(rng, items, shares, repeats=1):
    """Gaussian classes, with their likelihoods. An event is `repeats` copies of one item."""
    label = rng.choice(3, items, p=shares).repeat(repeats)
    x = CENTRES[label] + rng.normal(size=(items, 2)).repeat(repeats, axis=0)
    return np.column_stack([multivariate_normal(each).logpdf(x) for each in CENTRES]), label


def posterior(logs, shares):
    return softmax(logs + np.log(shares), axis=1)


def test_the_correction_gives_the_true_posterior():
    logs, _ = draw(np.random.default_rng(0), 50, TARGET)
    corrected = correct_to_shares(posterior(logs, SOURCE), SOURCE, TARGET)
    np.testing.assert_allclose(corrected, posterior(logs, TARGET), atol=1e-12)


def test_a_scaling_for_a_prior_undoes_a_bias_that_no_temperature_can():
    rng = np.random.default_rng(0)
    (logs, label), (new, _) = draw(rng, 20_000, SOURCE), draw(rng, 5000, TARGET)
    biased = [0.7, 0.2, 0.1]
    scaling = fit_prior_scaling(Sample.of(posterior(2 * logs, biased), label), TARGET)
    found, true = scaling(posterior(2 * new, biased)), posterior(new, TARGET)
    assert np.abs(found - true).mean() < 0.003
    assert found[:, 0].sum() == pytest.approx(true[:, 0].sum(), rel=0.05)


def test_a_class_with_no_share_gets_no_probability():
    logs, label = draw(np.random.default_rng(0), 300, SOURCE)
    probs = posterior(logs, SOURCE)
    assert fit_prior_scaling(Sample.of(probs, label), [0, 0.5, 0.5])(probs)[:, 0].max() < 1e-100


@pytest.mark.parametrize(("held_out", "new"), [(150, 1500), (1500, 500)])
def test_estimated_shares_cover_whichever_sample_is_the_noisier(held_out, new):
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        (logs, label), (unknown, _) = draw(rng, held_out, SOURCE, 2), draw(rng, new, TARGET, 2)
        known = Sample.of(posterior(logs, SOURCE), label, event=np.arange(2 * held_out) // 2)
        weight, event = rng.exponential(size=new).repeat(2), np.arange(2 * new) // 2
        found = estimate_shares(posterior(unknown, SOURCE), known, event=event, weight=weight)
        covered.append(np.abs(found.shares - TARGET) <= found.errors)
    assert 0.61 < np.mean(covered) < 0.8


def test_weights_make_the_shares_and_their_scale_does_not_matter():
    logs, label = draw(np.random.default_rng(0), 500, SOURCE)
    probs, weight = posterior(logs, SOURCE), np.array([0.02, 1, 3])[label]
    found = [estimate_shares(probs, Sample.of(probs, label), weight=weight * x) for x in (1, 1e-40)]
    np.testing.assert_allclose(found[0].shares, np.bincount(label, weight) / weight.sum())
    np.testing.assert_allclose(found[0].covariance, found[1].covariance)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [50, 30, 20], [1.1, -0.1, 0], [np.nan, 0.5, 0.5]])
def test_bad_shares_are_refused(shares):
    with pytest.raises(InputError, match="3 numbers of 0 or more that add up to 1"):
        correct_to_shares([[0.2, 0.3, 0.5]], SOURCE, shares)


def test_what_the_model_cannot_know_is_refused():
    with pytest.raises(InputError, match="class 0 has a share above 0"):
        correct_to_shares([[0.2, 0.3, 0.5]], [0, 0.5, 0.5], SOURCE)
    probs = np.full((10, 2), 0.5)
    with pytest.raises(InputError, match="do not tell all its classes apart"):
        estimate_shares(probs, Sample.of(probs, np.arange(10) % 2))


def test_a_collected_sample_keeps_a_rare_class_whole_and_the_shares_right():
    logs, label = draw(np.random.default_rng(0), 3000, TARGET)
    whole, collector = Sample.of(posterior(logs, SOURCE), label), SampleCollector(3, most=100)
    for rows in np.split(np.arange(3000), 30):
        collector.add(whole.where(rows))
    kept = collector.result()
    assert np.bincount(kept.label).tolist() == [(label == 0).sum(), 100, 100]
    np.testing.assert_allclose(kept.shares, whole.shares)
    np.testing.assert_array_equal(kept.probs, whole.probs[kept.event])
