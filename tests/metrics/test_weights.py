import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr
from scipy.stats import wasserstein_distance
from sklearn import metrics as sk

from lightning_uq import InputError
from lightning_uq.metrics import Accuracy, EfficiencyBands, cut_for_efficiency, standard_metrics
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.ood import OodDetection, OodErrors
from lightning_uq.metrics.weights import SampleSize
from tests.metrics.reference import reference_metrics, synthetic


def measured(probs, target, weight, max_items=2000):
    metrics = standard_metrics(5, max_items=max_items)
    for batch in zip(*(torch.tensor(x).chunk(3) for x in (probs, target, weight)), strict=True):
        metrics.update(*batch[:2], weight=batch[2])
    return {name: float(value) for name, value in metrics.compute().items()}


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    kind=st.sampled_from(["calibrated", "overconfident", "tied"]),
    scale=st.sampled_from([1, 1e-40, 0.1, 3e20]),
)
def test_whole_weights_at_any_scale_give_the_figures_of_repeated_items(seed, kind, scale):
    probs, target = synthetic(200, kind, seed)
    weight = np.random.default_rng(seed).integers(0, 5, 200)
    repeated = reference_metrics(probs.repeat(weight, axis=0), target.repeat(weight))
    assert measured(probs, target, weight * float(scale)) == pytest.approx(repeated, abs=1e-7)


def test_weights_also_hold_once_the_items_are_too_many_to_keep():
    probs, target = synthetic(3000, "overconfident", 0)
    weight = np.random.default_rng(0).integers(1, 4, 3000)
    repeated = probs.repeat(weight, axis=0), target.repeat(weight), np.ones(weight.sum())
    assert measured(probs, target, weight, 1000) == pytest.approx(measured(*repeated, 1000))


def test_weighted_metrics_equal_those_of_scikit_learn():
    probs, target = synthetic(1500, "overconfident", 0)
    probs = probs.astype(float) / probs.astype(float).sum(axis=1, keepdims=True)
    weight = np.random.default_rng(0).lognormal(size=1500)
    ours = StandardMetrics("abcde", each_class=True)
    ours.update(torch.tensor(probs), torch.tensor(target), weight=torch.tensor(weight))
    answer, entropy, by = probs.argmax(axis=1), entr(probs).sum(axis=1), {"sample_weight": weight}
    right = answer == target
    expected = {
        "accuracy": sk.accuracy_score(target, answer, **by),
        "nll": sk.log_loss(target, probs, **by),
        "brier": sk.brier_score_loss(target, probs, **by),
        "auroc": sk.roc_auc_score(right, -entropy, **by),
        "w1": wasserstein_distance(entropy[right], entropy[~right], weight[right], weight[~right]),
        "recall_b": sk.recall_score(target, answer, average=None, **by)[1],
        "iou_b": sk.jaccard_score(target, answer, average=None, **by)[1],
    }
    assert {name: ours.compute()[name] for name in expected} == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named(bad):
    with pytest.raises(InputError, match="row 1: weight is"):
        Accuracy(2).update(torch.eye(2), torch.arange(2), weight=torch.tensor([1, bad]))


def test_an_event_in_several_parts_counts_once():
    size = SampleSize()
    size.add(np.array([1.0, 3, 1]), np.array([7, 2, 7]))
    size.add(np.array([3.0]), np.array([2]))
    assert size.result() == {"summed_weight": 8, "effective_items": 3.2, "effective_events": 1.6}


def test_weighted_ood_figures_and_their_errors():
    rng = np.random.default_rng(0)
    is_ood, weight = np.arange(400) % 2 == 1, rng.exponential(size=400)
    score = rng.beta(1 + 2 * is_ood, 2)
    detection, errors = OodDetection(400), []
    detection.update(*map(torch.tensor, (score, is_ood, weight)))
    kept, passing, _ = sk.roc_curve(is_ood, -score, sample_weight=weight, drop_intermediate=False)
    assert detection.compute() == pytest.approx(
        {
            "auroc": sk.roc_auc_score(is_ood, score, sample_weight=weight),
            "fpr95": passing[kept.searchsorted(0.95)],
        }
    )
    for each in (np.ones(400), np.full(400, 50.0)):
        errors.append(OodErrors())
        errors[-1].update(*map(torch.tensor, (score, is_ood, np.arange(400), each)))
    assert errors[1].compute() == pytest.approx(errors[0].compute())


def test_a_working_point_is_a_share_of_the_weight():
    scores = np.random.default_rng(0).normal(size=2000)
    weight = np.exp(scores)
    cut = cut_for_efficiency(scores, 0.7, weight)
    assert weight[scores > cut].sum() / weight.sum() == pytest.approx(0.7, abs=0.002)
    alike = cut_for_efficiency(scores, 0.7, np.full(2000, 0.1))
    assert alike == pytest.approx(cut_for_efficiency(scores, 0.7))
    bands = EfficiencyBands(cut, [-1, 1])
    bands.update([scores, scores], np.zeros(2000), weight=weight * 1e-9)
    assert bands.compute()["efficiency"] == pytest.approx([0.7], abs=0.002)
