import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks.known_truth import dropout, ood
from lightning_uq import InputError
from lightning_uq.metrics import EfficiencyBands
from lightning_uq.metrics.event_errors import error_of_share, mean_error, share_error, sums_by_event
from lightning_uq.metrics.ood import OodErrors


def test_events_of_equal_size_give_students_interval_of_their_means():
    means, event = np.array([1.0, 3, 1, 3, 1, 3]), np.arange(6).repeat(50)
    values = means[:, None] + np.linspace(-5, 5, 50)
    expected = stats.t.ppf(stats.norm.cdf(1), 5) * stats.sem(means)
    found = mean_error(sums_by_event(event, values.ravel()), sums_by_event(event))
    assert found == pytest.approx(expected)


def test_a_share_of_a_few_unequal_events_is_covered():
    rng = np.random.default_rng(0)
    items = np.ceil(rng.lognormal(4, 1.2, (20, 3000))).astype(int)
    hits = rng.binomial(items, rng.beta(4, 1, items.shape))
    missed_by = abs(hits.sum(axis=0) / items.sum(axis=0) - 0.8)
    assert 0.63 < np.mean(missed_by <= share_error(hits, items)) < 0.75


def test_copies_of_an_item_add_nothing_to_a_share():
    hits = np.arange(400) < 100
    for copies in (1, 30):
        found = share_error(copies * hits, np.full(400, copies))
        assert found == pytest.approx(np.sqrt(0.25 * 0.75 / 400), rel=0.01)


def test_a_share_of_one_has_an_error_and_one_event_has_none():
    assert share_error(np.full(20, 500), np.full(20, 500)) == pytest.approx(1 / 22, rel=0.02)
    # Resampling a cut can move a share that was measured as 1.
    assert error_of_share(1.0, 0.001**2, 20) == pytest.approx(1 / 22, rel=0.02)
    assert np.isnan(share_error(np.array([300, 0]), np.array([500, 0])))


def test_duqs_errors_are_those_of_a_bootstrap_of_events():
    rng = np.random.default_rng(0)
    test, validation = (dropout.Sample.draw(rng, 200, 50) for _ in range(2))
    summary = test.summary(validation)
    result, drawn, centres = summary.result(), summary.drawn(), np.median(test.scores, axis=0)
    (point,), (bins,) = result["working_points"], drawn["bands"].values()
    weights = rng.multinomial(200, np.full(200, 1 / 200), 400)[:, test.event]

    def resampled(hits, rows):
        return ((weights @ (hits & rows)) / (weights @ rows)).std()

    passing, is_signal, everything = centres > point["cut"], test.label == 1, test.label >= 0
    in_first_bin = is_signal & (np.arange(len(centres)) % 3 == 0)
    is_right, is_unsure = (centres > 0) == test.label, test.probs.mean(axis=0).max(axis=1) < 0.6
    for found, expected in (
        (point["efficiency_error"], resampled(passing, is_signal)),
        (point["background_efficiency_error"], resampled(passing, ~is_signal)),
        (bins["efficiency_error"][0], resampled(passing, in_first_bin)),
        (result["accuracy_error"], resampled(is_right, everything)),
        (drawn["reliability"]["confidence"][0]["accuracy_error"], resampled(is_right, is_unsure)),
        (result["class_counts"][1]["true_error"] / len(centres), resampled(is_signal, everything)),
    ):
        assert found == pytest.approx(expected, rel=0.15)
    binomial = np.sqrt(point["efficiency"] * (1 - point["efficiency"]) / is_signal.sum())
    assert point["efficiency_error"] > 3 * binomial


def test_bands_join_an_events_parts_and_without_events_are_binomial():
    scores = np.tile(np.where(np.arange(400) < 100, 1.0, -1.0), (2, 1))
    errors = []
    for event in (np.arange(400), None):
        bands = EfficiencyBands(0, [0, 1])
        for _ in range(4):
            bands.update(scores, np.zeros(400), event)
        errors += list(bands.compute()["efficiency_error"])
    assert errors == pytest.approx(np.sqrt(0.25 * 0.75 / np.array([400, 1600])), rel=0.01)
    with pytest.raises(InputError, match="whole number for each item"):
        bands.update(scores, np.zeros(400), [1, 2])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_ood_errors_are_the_scatter_between_test_sets(is_mixed):
    rng = np.random.default_rng(0)
    draws = [ood.draw(rng, 60, 10, 1.2, is_mixed) for _ in range(150)]
    aurocs = [roc_auc_score(is_ood, score) for score, is_ood, _ in draws]
    fprs = [np.mean(s[is_ood] <= np.quantile(s[~is_ood], 0.95)) for s, is_ood, _ in draws]
    found = [ood.figures(*each) for each in draws[:8]]
    for name, values in (("auroc_error", aurocs), ("fpr95_error", fprs)):
        assert np.mean([each[name] for each in found]) == pytest.approx(np.std(values), rel=0.2)


def test_one_ood_event_gives_no_error():
    errors = OodErrors()
    errors.update(torch.rand(20), torch.arange(20) >= 10, torch.arange(20).clamp(max=10))
    assert np.isnan(list(errors.compute().values())).all()
