import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from lightning_uq.calibration import PredictionSets, fit_conformal
from lightning_uq.calibration.coverage import Coverage


def clustered(events, rng, most_items=40):
    """An overconfident model, on events whose items share their difficulty."""
    sizes = rng.integers(1, most_items + 1, events)
    event = np.repeat(np.arange(events), sizes)
    label = rng.choice(4, len(event), p=[0.5, 0.3, 0.15, 0.05])
    skill = (rng.normal(1, 1, events) + sizes / 20)[event, None]
    return (
        softmax(3 * (rng.normal(size=(len(event), 4)) + skill * np.eye(4)[label]), axis=1),
        label,
        event,
    )


def covered(sets, probs, label, event):
    tally = Coverage("abcd")
    tally.add(sets(probs), label, event)
    return tally.result()


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_against_mapie(score):
    x, y = make_classification(1600, n_informative=6, n_classes=4, random_state=0)
    model = LogisticRegression().fit(x[:600], y[:600])
    mapie = SplitConformalClassifier(model, 0.9, score, prefit=True, random_state=7)
    # At 999 items, its quantile and the textbook's are the same one.
    mapie.conformalize(x[600:1599], y[600:1599])
    _, theirs = mapie.predict_set(x[:600])
    noise = np.random.RandomState(7).uniform(size=999)
    ours = fit_conformal(model.predict_proba(x[600:1599]), y[600:1599], score=score, noise=noise)
    assert ours.thresholds[0] == pytest.approx(mapie._mapie_classifier.quantiles_[0])
    if score == "lac":
        np.testing.assert_array_equal(ours(model.predict_proba(x[:600])), theirs[..., 0])


@given(st.integers(9, 60), st.sampled_from([0.5, 0.8, 0.9]), st.integers(1, 300))
def test_the_threshold_is_the_textbooks_however_often_an_event_repeats_its_item(n, level, repeats):
    own = np.random.default_rng(n).random(n)
    event = np.repeat(np.arange(n), 1 + (np.arange(n) % 3 == 0) * repeats)
    sets = fit_conformal(np.c_[own, 1 - own][event], 0 * event, level=level, event=event)
    assert sets.thresholds[0] == np.sort(1 - own)[int(np.ceil((n + 1) * level - 1e-9)) - 1]


def test_aps_by_hand():
    sets = PredictionSets("aps", (0.75,) * 3)
    # The scores are 0.7 + 0.1 (1 − u), 0.7 (1 − u), and 0.7 + 0.2 (1 − u) for the second class.
    assert sets([[0.1, 0.7, 0.2]] * 2, [0.7, 0.8]).tolist() == [[0, 1, 0], [0, 1, 1]]


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_coverage_over_repeated_splits_of_2400_events(score):
    rng = np.random.default_rng(0)
    probs, label, event = clustered(2400, rng, most_items=10)
    found = {False: [], True: []}
    for _ in range(40):
        fits = (rng.permutation(2400) < 400)[event]
        for per_class, results in found.items():
            options = {"score": score, "per_class": per_class, "event": event[fits]}
            sets = fit_conformal(probs[fits], label[fits], **options)
            results.append(covered(sets, probs[~fits], label[~fits], event[~fits]))
    assert 0.895 < np.mean([each["coverage"] for each in found[False]]) < 0.91
    for name in "abcd":
        assert 0.89 < np.mean([each[f"coverage_{name}"] for each in found[True]]) < 0.92


def test_taking_the_items_of_an_event_as_independent_would_cover_too_little():
    rng = np.random.default_rng(1)
    tested, ours, naive = clustered(1000, rng), [], []
    for _ in range(60):
        probs, label, event = clustered(30, rng)
        ours.append(covered(fit_conformal(probs, label, event=event), *tested)["coverage"])
        naive.append(covered(fit_conformal(probs, label), *tested)["coverage"])
    assert np.mean(naive) < 0.88 < 0.9 < np.mean(ours)


def test_too_few_events_are_said_and_give_full_sets(caplog):
    probs, label, event = clustered(8, np.random.default_rng(0))
    assert fit_conformal(probs, label, event=event)(probs).all()
    assert "Too few events for a level of 0.9, which needs 9" in caplog.text
    probs, label = [[0.9, 0.1]] * 9 + [[0.1, 0.9]] * 8, [0] * 9 + [1] * 8
    assert fit_conformal(probs, label, per_class=True).thresholds == (pytest.approx(0.1), None)


def test_coverage_by_hand():
    tally = Coverage(["a", "b", "c"])
    sets = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 0]], bool)
    tally.add(sets, np.array([0, 1, 0, 1]), np.array([5, 5, 5, 9]))
    expected = {"coverage": 5 / 6, "coverage_error": 1 / 6, "item_coverage": 0.75, "size": 1}
    expected |= {"empty": 1 / 6, "coverage_a": 0.5, "coverage_b": 1, "coverage_c": None}
    assert tally.result() == pytest.approx(expected)


def test_only_lacs_empty_sets_are_the_least_confident_items():
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([0.03] * 3, 6000)
    label, confidence = rng.multinomial(1, probs).argmax(axis=1), probs.max(axis=1)
    lac, aps = (~fit_conformal(probs, label, score=s)(probs).any(axis=1) for s in ("lac", "aps"))
    assert confidence[lac].max() < confidence[~lac].min()
    assert confidence[aps].mean() > confidence[~aps].mean()
