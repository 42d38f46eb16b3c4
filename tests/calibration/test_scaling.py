import h5py
import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

from lightning_uq import InputError
from lightning_uq.calibration import fit_temperature, fit_vector_scaling


def calibrated(items, seed=0):
    """Logits, and labels that are drawn from their softmax."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(items, 4))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("planted", [0.4, 1.0, 2.5])
def test_a_planted_temperature_is_recovered_to_two_percent(planted):
    logits, label = calibrated(20_000)
    scaling = fit_temperature(softmax(planted * logits, axis=1), label)
    assert scaling.temperature == pytest.approx(planted, rel=0.02)
    expected = softmax(planted * logits / scaling.temperature, axis=1)
    np.testing.assert_allclose(scaling(softmax(planted * logits, axis=1)), expected, atol=1e-12)


def test_it_is_the_least_log_loss_and_ignores_unlabelled_rows():
    logits, label = calibrated(500)
    best = minimize_scalar(lambda t: log_loss(label, softmax(3 * logits / t, axis=1)), (1, 5))
    probs = softmax(3 * np.vstack([logits, logits]), axis=1)
    assert fit_temperature(probs, np.r_[label, 0 * label - 1]).temperature == pytest.approx(
        best.x, 1e-5
    )


def test_vector_scaling_undoes_a_planted_one_reading_from_a_file(tmp_path):
    logits, label = calibrated(150_000)
    probs = softmax(2 * logits + [1, 0, -1, 0.5], axis=1)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["probs"], file["label"] = probs, label
        scaling = fit_vector_scaling(file["probs"], file["label"])
    assert np.abs(scaling(probs) - softmax(logits, axis=1)).mean() < 2e-3


def test_vector_scaling_is_the_optimum_of_its_stated_loss():
    logits, label = calibrated(400)
    probs = softmax(logits * [1, 2, 1, 3], axis=1)
    start = np.repeat([1 / fit_temperature(probs, label).temperature, 0], 4)

    def loss(at):
        scaled = softmax(np.log(probs) * at[:4] + at[4:], axis=1)
        return log_loss(label, scaled, normalize=False) + np.square(at - start).sum() / 2

    found = fit_vector_scaling(probs, label)
    assert [*found.slopes, *found.offsets] == pytest.approx(minimize(loss, start).x, abs=2e-3)


def test_no_mistake_and_an_absent_class_stay_tame(caplog):
    probs, label = np.array([[0.8, 0.1, 0.1], [0.1, 0.9, 0.0]] * 10), [0, 1] * 10
    assert fit_temperature(probs, label).temperature == 1
    assert "no temperature can be fitted" in caplog.text
    assert np.abs(fit_vector_scaling(probs, label).offsets).max() < 1


@pytest.mark.parametrize(
    ("probs", "label", "words"),
    [
        ([[2.0, -1.0]], [0], "Apply softmax"),
        ([[0.5, 0.5]], [2], "from -1 to 1"),
        ([[0.5, 0.5]], [0, 1], "2 labels"),
        ([[0.5, 0.5]], [-1], "no labelled item"),
    ],
)
def test_bad_input_is_refused(probs, label, words):
    with pytest.raises(InputError, match=words):
        fit_temperature(probs, label)
