import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score, roc_curve

from lightning_uq.metrics import standard_metrics
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.ood import OodDetection
from tests.metrics.reference import reference_metrics, synthetic

# Enough that the hits or the misses overflow what a metric stores exactly.
MANY = 2**19 + 1


def measured(probs, target, batches=1, bins=15, metrics=None):
    metrics = metrics or standard_metrics(probs.shape[1], bins, max_items=len(target))
    for rows in np.array_split(np.arange(len(target)), batches):
        metrics.update(torch.from_numpy(probs[rows]), torch.from_numpy(target[rows]))
    return {name: float(value) for name, value in metrics.compute().items() if name != "items"}


@pytest.mark.parametrize("kind", ["calibrated", "overconfident", "saturated", "timid", "tied"])
@pytest.mark.parametrize("rows", [10_000, MANY])
def test_within_1e_4_of_float64(rows, kind):
    probs, target = synthetic(rows, kind, seed=rows)
    # In three batches, so that it outgrows the small states that it starts with.
    ours = measured(probs, target, 3, metrics=StandardMetrics("abcde"))
    assert ours == pytest.approx(reference_metrics(probs, target), abs=1e-4)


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
        observed, stated = calibration_curve(hits, confidence, n_bins=15, strategy="quantile")
        return np.abs(observed - stated).mean()

    ours = measured(probs, target)
    assert ours["ace"] == pytest.approx(ace(probs.argmax(axis=1) == target, probs.max(axis=1)))
    marginal = [ace(target == label, probs[:, label]) for label in range(5)]
    assert ours["ace_marginal"] == pytest.approx(np.mean(marginal))
    assert ours["nll"] == pytest.approx(log_loss(target, probs))


@settings(max_examples=10)
@given(st.sampled_from(["overconfident", "tied", "saturated"]), st.integers(2, 50))
def test_order_batching_and_unlabelled_rows_do_not_matter(kind, batches):
    probs, target = synthetic(3000, kind, seed=batches)
    target[::3], probs[0] = -1, np.nan
    order = np.random.default_rng(batches).permutation(3000)
    shuffled = measured(probs[order], target[order], batches)
    assert shuffled == pytest.approx(measured(probs[target >= 0], target[target >= 0]), abs=1e-12)


@pytest.mark.parametrize("max_items", [1000, 100], ids=["stored exactly", "overflowing"])
def test_calling_a_metric_accumulates_like_updating_it(max_items):
    probs, target = synthetic(1000, "overconfident", seed=4)
    called, updated = (standard_metrics(5, max_items=max_items) for _ in range(2))
    for part in np.array_split(np.arange(1000), 3):
        called(torch.from_numpy(probs[part]), torch.from_numpy(target[part]))
    assert called.compute() == pytest.approx(measured(probs, target, metrics=updated), abs=1e-12)


@pytest.mark.parametrize(("items", "decimals"), [(300, 1), (300, 9), (MANY, 9)])
def test_ood_detection_equals_scikit_learns(items, decimals):
    rng = np.random.default_rng(0)
    is_ood = rng.random(items) < 0.3
    score = rng.beta(1 + is_ood, 3).round(decimals)
    false, true, _ = roc_curve(~is_ood, -score, drop_intermediate=False)
    expected = {"auroc": roc_auc_score(is_ood, score), "fpr95": false[true.searchsorted(0.95)]}
    assert measured(score, is_ood, 3, metrics=OodDetection()) == pytest.approx(expected, abs=1e-4)
