import json
from dataclasses import replace

import numpy as np
import pyhf
import pytest
from scipy.sparse import csr_array

from lightning_uq import InputError
from lightning_uq.selection.definition import SelectConfig
from lightning_uq.selection.fitting.budget import Budget, Shift, Tally, Variation, match_events
from lightning_uq.selection.fitting.likelihood import Templates
from lightning_uq.selection.fitting.pseudo_experiments import run_experiments
from lightning_uq.selection.selector import Selector
from tests.selection.synthetic import ONE_E_NP, block

SELECTOR = Selector.fit(ONE_E_NP, SelectConfig(), [], level=0.9)


def varied(events, seed, **options):
    counts = SELECTOR.counts(SELECTOR.scorer.score(block(events, seed, **options)))
    return Variation(counts, np.ones(events, bool))


@pytest.fixture(scope="module")
def tally():
    options = {"members": 3, "blur": 0.3}
    scored = SELECTOR.scorer.score(block(3000, 0, **options))
    scored = replace(scored, weight=np.random.default_rng(0).uniform(0.5, 1.5, 3000))
    gain = [varied(3000, 0, gain=each, **options) for each in (1.2, 0.9)]
    return SELECTOR.tally(scored, {"gain": gain, "noise": [varied(3000, 0, blur=1.5)]})


def test_a_budget_worked_by_hand():
    # Signal in two bins, then background in two. The first event has two selected interactions.
    nominal = csr_array(np.array([[1.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]))
    other = csr_array(np.array([[1.0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]))
    budget = Budget(
        Tally(np.array([2.0, 3, 1, 3]), np.array([2, 1, 0, 1]), nominal, [nominal, other], {})
    )
    found = budget.covariances()
    assert budget.yields.tolist() == [5, 2, 1, 0]
    assert found["statistical"].tolist() == [[14, 4], [4, 4]]
    assert found["model"].tolist() == [[4.5, 0], [0, 0]]
    assert budget.model_scatter() == 1
    efficiency, errors = budget.ratio("efficiency")
    assert (efficiency, budget.ratio("purity")[0]) == (0.7, 0.875)
    assert errors["statistical"] == pytest.approx(np.hypot.reduce([1.2, 0.9, 2.1]) / 10, abs=0.01)
    assert errors["model"] == pytest.approx(0.3 / np.sqrt(2))


def test_the_statistical_errors_are_the_scatter_of_resampled_events(tally):
    budget, lots = Budget(tally), np.random.default_rng(1).poisson(1, (1500, 3000)) * tally.weight
    yields = lots @ tally.nominal.toarray()
    passed = yields[:, :3].sum(axis=1)
    scatter = {"efficiency": passed / (lots @ tally.true_signal), "purity": passed / yields.sum(1)}
    for name, values in scatter.items():
        assert budget.ratio(name)[1]["statistical"] == pytest.approx(values.std(), rel=0.06)
    found = budget.covariances()
    expected = np.var(yields[:, :3] + yields[:, 3:], axis=0)
    np.testing.assert_allclose(found["statistical"].diagonal(), expected, rtol=0.12)
    total = found.pop("total")
    np.testing.assert_allclose(sum(found.values()), total)
    assert all(np.linalg.eigvalsh(each).min() > -1e-9 < each.trace() - 1 for each in found.values())


def test_noise_does_not_pass_for_a_systematic_and_a_real_shift_does():
    """The null variation is the same detector, with other noise."""
    rng, naive, counted, alarms, real = np.random.default_rng(0), 0, 0, 0, []
    present, weight = np.ones(2000, bool), np.ones(2000)

    def counts(column, efficiency):
        return csr_array(np.eye(6)[column] * (rng.random((2000, 1)) < efficiency))

    for _ in range(200):
        column = rng.choice(6, 2000, p=[0.4, 0.3, 0.1, 0.1, 0.05, 0.05])
        nominal = counts(column, 0.9)
        null = Shift.of(nominal, Variation(counts(column, 0.9), present), weight)
        naive, counted = (
            naive + null.measured @ null.measured,
            counted + null.resolved @ null.resolved,
        )
        alarms += null.resolved.any()
        real.append(Shift.of(nominal, Variation(counts(column, 0.8), present), weight).resolved)
    assert alarms <= 12
    assert counted < 0.1 * naive
    assert np.mean(real, axis=0)[:3] == pytest.approx([-80, -60, -20], rel=0.04)


def test_a_variation_of_some_of_the_events_is_scaled_to_all():
    column = np.repeat([0, 1], [400, 100])
    nominal, present = csr_array(np.eye(2)[column]), np.arange(500) < 200
    after = csr_array(np.eye(2)[column] * (np.arange(500) < 100)[:, None])
    assert Shift.of(nominal, Variation(after, present), np.ones(500)).measured.tolist() == [-200, 0]


def ids(file, event_id):
    run = np.ones(len(file), int)
    return {"file": np.array(file), "run": run, "subrun": run, "event_id": np.array(event_id)}


def test_events_are_matched_by_their_numbers_or_else_refused():
    assert match_events(ids([0, 0, 1], [5, 6, 7]), ids([0, 0], [7, 5])).tolist() == [1, -1, 0]
    assert match_events(ids([0, 1, 1], [5, 5, 6]), ids([0, 1], [5, 6])).tolist() == [0, -1, 1]
    assert match_events(ids([0, 0], [-1, -1]), ids([0, 0], [-1, -1])).tolist() == [0, 1]
    for other, message in [
        (ids([0, 0], [5, 5]), "repeat"),
        (ids([0], [9]), "none of its"),
        (ids([0], [-1]), "same order"),
    ]:
        with pytest.raises(InputError, match=message):
            match_events(ids([0, 0], [5, 6]), other)


def test_pyhf_validates_the_workspace_and_finds_the_same_fit_and_interval(tally):
    budget = Budget(tally)
    templates = Templates.of(budget)
    observed = np.rint([1.4, 1] @ templates.yields * [0.9, 1, 1.3])
    workspace = pyhf.Workspace(
        json.loads(json.dumps(templates.workspace(observed), allow_nan=False))
    )
    model, ours = workspace.model(), templates.fit(observed)
    data, options = workspace.data(model), {"return_fitted_val": True, "tolerance": 1e-10}
    best, least = pyhf.infer.mle.fit(data, model, **options)
    assert best[model.config.poi_index] == pytest.approx(ours.value, abs=2e-3)
    for end in (ours.low, ours.high):
        value = pyhf.infer.mle.fixed_poi_fit(end, data, model, **options)[1]
        assert value - least == pytest.approx(1, abs=0.01)
    steps = np.array([m[0].ravel() for name, m in templates.moves.items() if "model" in name])
    np.testing.assert_allclose(steps.T @ steps, budget.model, atol=1e-9)


def test_a_counting_experiment_by_hand():
    counting = Templates(np.ones(1, bool), np.array([[2.0], [0]]), np.zeros((2, 1)), {})
    # With nothing seen, twice the negative log-likelihood is twice the expected count.
    assert vars(counting.fit(np.zeros(1))) == pytest.approx(
        {"value": 0, "low": 0, "high": 0.25}, abs=2e-3
    )
    fit = counting.fit(np.array([9.0]))
    assert (2 * fit.low, 2 * fit.value, 2 * fit.high) == pytest.approx((6.323, 9, 12.342), abs=0.01)


def test_a_bin_with_no_events_is_left_out_of_the_workspace():
    nominal = csr_array(np.eye(6)[[0, 0, 2, 2, 5]])
    templates = Templates.of(Budget(Tally(np.ones(5), np.ones(5), nominal, [], {})))
    assert templates.used.tolist() == [True, False, True]
    workspace = pyhf.Workspace(templates.workspace(np.array([2.0, 3])))
    model = workspace.model()
    assert pyhf.infer.mle.fit(workspace.data(model), model) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_the_full_interval_covers_where_the_detector_leads_the_budget():
    rng = np.random.default_rng(0)
    column, lot = rng.choice(4, 6000, p=[0.5, 0.3, 0.1, 0.1]), rng.random(6000)

    def counts(pull):
        efficiency = np.where(column < 2, 0.7 + 0.08 * pull - 0.005 * pull**2, 0.5 - 0.05 * pull)
        return csr_array(np.eye(4)[column] * (lot < efficiency)[:, None])

    sides = [Variation(counts(pull), np.ones(6000, bool)) for pull in (1, -1)]
    tally = Tally(np.ones(6000), 1 * (column < 2), counts(0), [], {"gain": sides})
    rows = run_experiments(tally, [counts(pull) for pull in rng.normal(size=500)], 500, seed=0)
    statistical, simulation, full = (row["coverage"] for row in rows)
    assert statistical < simulation < 0.4
    assert 0.63 <= full <= 0.75
