import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

from lightning_uq.calibration import fit_conformal, fit_temperature, fit_vector_scaling
from lightning_uq.calibration.coverage import Coverage
from tests.metrics.reference import synthetic


def test_weighted_scalings():
    probs, label = synthetic(1000, "overconfident", 0)
    logs = np.log(probs.astype(float))
    weight = np.random.default_rng(0).integers(0, 3, 1000) * np.where(label == 0, 4, 1)
    repeated = probs.repeat(weight, axis=0), label.repeat(weight)
    best = minimize_scalar(
        lambda t: log_loss(label, softmax(logs / t, axis=1), sample_weight=weight), bounds=(1, 9)
    )
    found = fit_temperature(probs, label, weight=weight).temperature
    assert found == pytest.approx(best.x, abs=1e-4)
    assert found == pytest.approx(fit_temperature(*repeated).temperature)
    whole, tiny = (fit_vector_scaling(probs, label, weight=weight * x)(probs) for x in (1, 1e-30))
    np.testing.assert_allclose(tiny, whole, atol=1e-6)
    np.testing.assert_allclose(whole, fit_vector_scaling(*repeated)(probs), atol=0.02)


@pytest.mark.parametrize("per_class", [False, True])
def test_equal_weights_give_the_unweighted_sets(per_class):
    probs, label = synthetic(599, "calibrated", 0)
    options = {"per_class": per_class, "event": np.arange(599) // 2}
    weighted = fit_conformal(probs, label, weight=np.full(599, 0.007), **options)
    assert weighted == fit_conformal(probs, label, **options)


def test_a_weighted_threshold_by_hand():
    true = np.array([0.1, 0.2, 0.3, 0.4, 0.9])
    # With a new event of weight 4, half of 10 + 4 allows 3 to be missed, as the first two are.
    weight = [1, 2, 1, 2, 4]
    sets = fit_conformal(np.c_[true, 1 - true], [0] * 5, level=0.5, weight=weight)
    assert sets.thresholds == pytest.approx([0.7, 0.7])


def test_weighted_coverage_by_hand():
    coverage = Coverage("ab")
    sets = np.array([[1, 0], [0, 1], [1, 1], [0, 0]], bool)
    coverage.add(sets, np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2]), np.array([2.0, 2, 1, 2]))
    found = coverage.result()
    # The events weigh 2, 1 and 2, and their coverages are 0.5, 1 and 0.
    assert (found["coverage"], found["size"]) == pytest.approx((0.4, 0.8))
    assert (found["coverage_a"], found["coverage_b"]) == pytest.approx((0.5, 1 / 3))
    assert found["item_coverage"] == pytest.approx(3 / 7)
    variance = (0.2**2 + 0.6**2 + 0.8**2) / 25 / (1 - 9 / 25)
    assert found["coverage_error"] == pytest.approx(variance**0.5)
