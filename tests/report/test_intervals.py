import numpy as np
import pytest
from scipy.special import softmax

from lightning_uq.report.intervals import difference, estimate, winner
from lightning_uq.results import bootstrap
from tests.metrics.reference import reference_metrics
from tests.report.synthetic import draw, entry_of, run_of


def test_each_resample_is_the_metric_of_events_repeated():
    logits, label, event = draw(200, seed=0)
    run = run_of(2 * logits, label, event)
    for resample in (0, 1, 299):
        rows = np.arange(len(event)).repeat(bootstrap._weights()[event, resample + 1].astype(int))
        expected = reference_metrics(softmax(2 * logits[rows], axis=1), label[rows])
        for metric, value in expected.items():
            moved = run.summary["deviations"][metric][resample]
            assert run.metrics[metric] + moved == pytest.approx(value, abs=2e-3), metric


def test_intervals_cover_the_truth_about_68_times_in_100():
    """Resampling the items one by one would cover it about 35 times."""
    logits, label, _ = draw(100_000, seed=0, items=1)
    truth = reference_metrics(softmax(3 * logits, axis=1), label)
    covered = []
    for seed in range(1, 61):
        logits, label, event = draw(200, seed)
        entry = entry_of(run_of(3 * logits, label, event))
        found = {metric: estimate(entry, metric) for metric in truth}
        covered.append([each.low < truth[metric] < each.high for metric, each in found.items()])
    assert np.mean(covered) == pytest.approx(0.68, abs=0.08)
    assert np.mean(covered, axis=0) == pytest.approx(0.68, abs=0.18)


def test_repeating_an_events_items_narrows_nothing():
    once = draw(100, seed=1, items=1)
    many = (each.repeat(50, axis=0) for each in once)
    first, second = (estimate(entry_of(run_of(*each)), "accuracy") for each in (once, many))
    assert (second.low, second.high) == pytest.approx((first.low, first.high))
    binomial = np.sqrt(first.value * (1 - first.value) / 100)
    assert (first.high - first.low) / 2 == pytest.approx(binomial, rel=0.2)


def test_the_same_resamples_show_a_difference_that_the_intervals_hide():
    logits, label, event = draw(200, seed=2)
    better, worse = (entry_of(run_of(scale * logits, label, event)) for scale in (2, 2.05))
    assert estimate(worse, "nll").low < estimate(better, "nll").value
    assert difference(worse, better, "nll").is_clear
    assert winner([worse, better], "nll") is better
    assert winner([worse, better], "accuracy") is None


def test_a_difference_within_the_seeds_spread_is_not_marked():
    logits, label, event = draw(200, seed=2)
    first, second = (
        entry_of(*(run_of(scale * logits, label, event, seed) for seed, scale in enumerate(scales)))
        for scales in ([2, 3, 2.5], [3.1, 2.1, 2.6])
    )
    assert difference(second, first, "nll").low > 0
    assert winner([first, second], "nll") is None


def test_too_few_events_or_no_mistake_give_no_interval():
    assert np.isnan(estimate(entry_of(run_of(*draw(9, seed=3))), "accuracy").low)
    _, label, event = draw(50, seed=3)
    perfect = estimate(entry_of(run_of(5 * np.eye(3)[label], label, event)), "accuracy")
    assert perfect.value == 1
    assert np.isnan(perfect.low)


def test_the_floor_is_what_a_calibrated_model_shows():
    floor = run_of(*draw(1000, seed=0, items=1)).summary["if_calibrated"]
    samples = (draw(1000, seed, items=1) for seed in range(60))
    shown = [reference_metrics(softmax(logits, axis=1), label) for logits, label, _ in samples]
    for metric, value in floor.items():
        assert value == pytest.approx(np.mean([each[metric] for each in shown]), rel=0.12)
