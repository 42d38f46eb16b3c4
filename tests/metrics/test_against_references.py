import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

from lightning_uq.metrics import standard_metrics
from tests.metrics.reference import reference_metrics, synthetic


def measured(probs, target, batches=1, bins=15):
    metrics = standard_metrics(probs.shape[1], bins)
    for rows in np.array_split(np.arange(len(target)), batches):
        metrics.update(torch.from_numpy(probs[rows]), torch.from_numpy(target[rows]))
    return {name: float(value) for name, value in metrics.compute().items()}


@pytest.mark.parametrize("kind", ["calibrated", "overconfident", "saturated", "timid", "tied"])
@pytest.mark.parametrize("rows", [10_000, 600_000])
def test_within_1e_4_of_float64(rows, kind):
    probs, target = synthetic(rows, kind, seed=rows)
    assert measured(probs, target) == pytest.approx(reference_metrics(probs, target), abs=1e-4)


@settings(max_examples=25)
@given(st.integers(1, 40), st.sampled_from(["overconfident", "tied"]), st.integers(1, 20))
def test_exact_on_few_rows(rows, kind, bins):
    probs, target = synthetic(rows, kind, seed=bins, classes=3)
    expected = pytest.approx(reference_metrics(probs, target, bins), abs=1e-7, nan_ok=True)
    assert measured(probs, target, bins=bins) == expected


def test_ace_and_nll_equal_scikit_learns():
    probs, target = synthetic(1500, "calibrated", seed=1)
    probs = probs / probs.sum(axis=1, keepdims=True, dtype=np.float64)

    def ace(hits, confidence):
        return np.abs(
            np.subtract(*calibration_curve(hits, confidence, n_bins=15, strategy="quantile"))
        ).mean()

    ours = measured(probs, target)
    assert ours["ace"] == pytest.approx(ace(probs.argmax(axis=1) == target, probs.max(axis=1)))
    assert ours["ace_marginal"] == pytest.approx(
        np.mean([ace(target == c, probs[:, c]) for c in range(5)])
    )
    assert ours["nll"] == pytest.approx(log_loss(target, probs))


@settings(max_examples=10)
@given(st.sampled_from(["overconfident", "tied", "saturated"]), st.integers(2, 50))
def test_order_and_batching_do_not_matter(kind, batches):
    probs, target = synthetic(3000, kind, seed=batches)
    order = np.random.default_rng(batches).permutation(3000)
    shuffled = measured(probs[order], target[order], batches)
    assert shuffled == pytest.approx(measured(probs, target), abs=1e-12)


@pytest.mark.parametrize("rows", [1000, 400_000])
def test_calling_a_metric_accumulates_like_updating_it(rows):
    probs, target = synthetic(rows, "overconfident", seed=4)
    metrics = standard_metrics(5)
    for part in np.array_split(np.arange(rows), 3):
        metrics(torch.from_numpy(probs[part]), torch.from_numpy(target[part]))
    assert metrics.compute() == pytest.approx(measured(probs, target), abs=1e-12)


def test_unlabelled_rows_are_ignored():
    probs, target = synthetic(500, "overconfident", seed=2)
    target[::3], probs[0] = -1, np.nan
    assert measured(probs, target) == measured(probs[target >= 0], target[target >= 0])
