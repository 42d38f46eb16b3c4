import numpy as np
import pytest
import torch
from scipy.special import softmax

from lightning_uq.metrics import standard_metrics
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.findings.statements import on_methods
from lightning_uq.report.intervals import difference, estimate, is_miscalibrated, winner
from lightning_uq.report.tables.metrics import metric_tables
from lightning_uq.results import bootstrap
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS
from tests.metrics.reference import reference_metrics
from tests.report.synthetic import draw, entry_of, run_of


def test_each_resample_is_the_metric_of_events_repeated():
    logits, label, event = draw(200, seed=0)
    run = run_of(2 * logits, label, event)
    for resample in (0, 1, 299):
        rows = np.arange(len(event)).repeat(bootstrap._draws()[event, resample + 1].astype(int))
        expected = reference_metrics(softmax(2 * logits[rows], axis=1), label[rows])
        for metric, value in expected.items():
            moved = run.summary["deviations"][metric][resample]
            assert run.metrics[metric] + moved == pytest.approx(value, abs=2e-3), metric


def test_intervals_cover_the_truth_about_68_times_in_100():
    """Resampling the items one by one would cover it about 35 times."""
    logits, label, _ = draw(100_000, seed=0, items=1)
    truth = reference_metrics(softmax(3 * logits, axis=1), label)
    covered = []
    for seed in range(1, 41):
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
    assert difference(worse, better, "nll").networks_differ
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


def test_one_seed_speaks_for_its_network_and_several_for_the_method():
    logits, label, event = draw(200, seed=2)
    runs = [run_of(scale * logits, label, event, n) for n, scale in enumerate([1, 1.01, 3, 3.01])]
    one = difference(entry_of(runs[2]), entry_of(runs[0]), "nll")
    assert (one.networks_differ, one.is_clear) == (True, False)
    assert difference(entry_of(*runs[2:]), entry_of(*runs[:2]), "nll").is_clear
    pair = Comparison("", "", {}, [entry_of(runs[0]), Entry("other", "Other", [runs[2]])])
    text = " ".join(on_methods(pair))
    assert "For these networks only, worse calibrated" in text
    assert "clearly" not in text.lower()
    table = next(each for each in metric_tables(pair) if each.name == "differences")
    assert any("†" in cell.text for cell in table.rows[0])
    assert not any(cell.is_bold for cell in table.rows[0])


def test_more_comparisons_need_a_larger_difference():
    """Of 400 answers, 25 are put right and 10 spoilt, for which McNemar's z is 2.5."""
    label, event = np.zeros(400, int), np.arange(400)
    wrong = [event < 25, (event >= 25) & (event < 35)]
    worse, better = (entry_of(run_of(np.eye(3)[x.astype(int)], label, event)) for x in wrong)
    assert [difference(better, worse, "accuracy", n).sign for n in (1, 20)] == [1, 0]


def test_too_few_events_or_no_mistake_give_no_interval():
    assert np.isnan(estimate(entry_of(run_of(*draw(9, seed=3))), "accuracy").low)
    _, label, event = draw(50, seed=3)
    perfect = entry_of(run_of(5 * np.eye(3)[label], label, event))
    assert estimate(perfect, "accuracy").value == 1
    assert np.isnan([estimate(perfect, metric).low for metric in ("accuracy", "ace")]).all()
    assert not is_miscalibrated(perfect, "ace")


@pytest.fixture(scope="module")
def calibrated():
    """Runs of a calibrated model on 40 test sets, whose events have 10 correlated items."""
    return [entry_of(run_of(*draw(200, seed))) for seed in range(40)]


@pytest.mark.parametrize("metric", CALIBRATION_ERRORS)
def test_a_calibrated_model_shows_its_floor_and_its_interval_holds_zero(calibrated, metric):
    """With the items taken as independent, the floor would be a quarter to a half lower."""
    shown = np.mean([each.values(metric) for each in calibrated])
    floor = np.mean([each.mean("if_calibrated", metric) for each in calibrated])
    assert floor == pytest.approx(shown, rel=0.12)
    holds_zero = np.mean([estimate(each, metric).low == 0 for each in calibrated])
    assert holds_zero == pytest.approx(0.68, abs=0.18)
    assert sum(is_miscalibrated(each, metric) for each in calibrated) <= 5
    logits, label, event = draw(200, seed=0)
    assert is_miscalibrated(entry_of(run_of(2 * logits, label, event)), metric)


def test_calibrated_models_with_different_floors_do_not_differ(calibrated):
    """The second is right 99.9% of the time, and says so. Its floor is far lower."""
    gaps = []
    for seed, entry in enumerate(calibrated[:10]):
        _, label, event = draw(200, seed)
        noise = np.random.default_rng([seed, 1]).normal(size=(len(label), 3))
        sure = entry_of(run_of(4.5 * (4.5 * np.eye(3)[label] + noise), label, event))
        gaps.append(difference(entry, sure, "ace"))
    assert all(gap.value > 0.01 for gap in gaps)
    assert sum(gap.networks_differ for gap in gaps) <= 1


@pytest.mark.parametrize("metric", CALIBRATION_ERRORS)
@pytest.mark.parametrize("fault", ["underconfident", "a class is absent"])
def test_a_miscalibration_does_not_raise_its_own_floor(fault, metric):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(1500, 3))
    probs = softmax(logits, axis=1)

    def drawn():
        return (rng.random((len(probs), 1)) > probs.cumsum(axis=1)).sum(axis=1)

    label = probs.argmax(axis=1) if fault == "underconfident" else drawn() % 2
    label[:3] = (label[:3] + 1) % 2
    entry = entry_of(run_of(logits, label, np.arange(len(label))))
    measure = standard_metrics(3, max_items=len(label))[metric]
    if_calibrated = [measure(torch.from_numpy(probs), torch.from_numpy(drawn())) for _ in range(40)]
    assert entry.mean("if_calibrated", metric) == pytest.approx(np.mean(if_calibrated), rel=0.25)
    assert is_miscalibrated(entry, metric)
