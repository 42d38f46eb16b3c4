import numpy as np
import pytest
from scipy import stats

from lightning_uq.report.tables.usage import chosen_cut
from lightning_uq.results.entropy_cuts import CutResults, EntropyCuts
from lightning_uq.results.run_folder import RunResults
from tests.report.synthetic import draw, items_of


def counted(logits, label, event):
    cuts = EntropyCuts(3)
    cuts.add(items_of(logits, label, event))
    return cuts.result()


def results(*items):
    return CutResults.read(counted(*items), 0)


def test_a_cut_reaches_its_target_on_new_events():
    """The loosest cut that merely seems to reach it would fall short half the time."""
    true = results(*draw(100_000, seed=0, items=1)).accuracy
    cuts = [results(*draw(300, seed)).loosest_reaching(0.9) for seed in range(1, 31)]
    assert np.mean(true[cuts] >= 0.9) >= 0.9
    assert true[cuts].mean() < 0.94


def test_with_independent_items_the_bounds_are_scipys():
    label = (np.arange(500) < 5).astype(int)
    found = results(np.tile([3.0, 0, 0], (500, 1)), label, np.arange(500))
    lowest = stats.binomtest(495, 500).proportion_ci(0.95).low
    assert found.loosest_reaching(lowest - 1e-6) is not None
    assert found.loosest_reaching(lowest + 1e-6) is None
    wilson = stats.binomtest(495, 500).proportion_ci(0.682689, "wilson")
    assert found.accuracy_interval(-1) == pytest.approx(tuple(wilson))


def test_repeating_an_events_items_adds_no_evidence():
    once = draw(200, seed=1, items=1)
    first, second = results(*once), results(*(each.repeat(50, axis=0) for each in once))
    np.testing.assert_allclose(second.effective_items, first.effective_items)
    np.testing.assert_allclose(second.kept_error, first.kept_error)
    assert second.loosest_reaching(0.99) is None


def test_the_cut_is_chosen_on_held_out_events_and_only_applied_to_the_test():
    summary = {
        "validation_cuts": {"kept": [5, 500, 1000, 2000], "right": [5, 499, 980, 1800]},
        "cuts": {"entropy": [0.1, 0.2, 0.3, 0.4], "kept": [1, 2, 8, 10], "right": [1, 2, 6, 8]},
        "independent_groups": 10,
    }
    run = RunResults({}, summary, record={"data": {"events": {"val": 2000}}})
    expected = {"entropy_cut": 0.3, "validation_kept": 0.5, "test_kept": 0.8, "test_accuracy": 0.75}
    assert expected.items() <= chosen_cut(run, 0.95).items()
    assert chosen_cut(run, 0.995) is None
