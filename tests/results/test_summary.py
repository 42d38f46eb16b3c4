import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from lightning_uq.results import summary
from lightning_uq.results.entropy_cuts import CutResults
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.summary import Summariser
from tests.metrics.reference import adaptive_error, synthetic
from tests.report.synthetic import draw, summary_of


def test_batching_and_unlabelled_rows_change_nothing(monkeypatch):
    logits, label, event = draw(100, seed=0)
    label[::7] = -1
    whole = summary_of(logits[label >= 0], label[label >= 0], event[label >= 0])
    monkeypatch.setattr(summary, "ROWS_AT_A_TIME", 200)
    pieces = summary_of(logits, label, event, batches=13)
    for key in ("confusion", "entropy", "cuts", "categories"):
        assert pieces[key] == whole[key]
    assert pieces["deviations"]["ace"] == pytest.approx(whole["deviations"]["ace"], abs=1e-7)


def test_its_size_does_not_grow_with_the_items():
    small, large = (len(json.dumps(summary_of(*draw(n, seed=0)))) for n in (200, 10_000))
    assert large < 1.15 * small


def test_the_ace_of_each_true_class():
    logits, label, event = draw(300, seed=1)
    confidence, right = softmax(logits, axis=1).max(axis=1), logits.argmax(axis=1) == label
    expected = [adaptive_error(confidence[label == c], right[label == c], 15) for c in range(3)]
    assert summary_of(logits, label, event)["ace_by_class"] == pytest.approx(expected, abs=1e-3)


def summarised(rows):
    summariser = Summariser("abcde")
    summariser.add(rows)
    return summariser.result()


def numbers(content):
    if isinstance(content, dict):
        return np.concatenate([[], *map(numbers, content.values())])
    return np.array(content, float).ravel()


def test_whole_weights_give_the_summary_of_repeated_items_and_their_scale_no_other_errors():
    probs, label = synthetic(600, "overconfident", 0)
    event, energy = np.arange(600) // 3, np.geomspace(1, 100, 600)
    weight = np.random.default_rng(0).integers(0, 4, 200)[event]
    rows = ItemArrays(probs.astype(float), label, probs.argmax(axis=1), event, energy=energy)
    repeated = summarised(rows.where(np.arange(600).repeat(weight)))
    whole, tiny = (summarised(replace(rows, weight=weight * scale)) for scale in (1.0, 1e-30))
    # The repeats share their event, so they are one draw, as a weighted event is.
    shares = ["deviations", "roc", "rejection", "reliability", "reliability_marginal"]
    for key in [*shares, "confusion", "entropy", "categories", "energy", "ace_by_class"]:
        np.testing.assert_allclose(numbers(whole[key]), numbers(repeated[key]), 1e-5, 1e-9)
    for key in [*shares, "if_calibrated", "independent_groups"]:
        np.testing.assert_allclose(numbers(tiny[key]), numbers(whole[key]), 1e-3, 1e-9)
    cuts = [vars(CutResults.read(each["cuts"], 200)) for each in (whole, tiny)]
    np.testing.assert_allclose(*map(numbers, cuts), 1e-5, 1e-9)
    assert whole["independent_groups"] == round(weight.sum() ** 2 / (weight**2).sum() / 3)
