import json

import pytest
from scipy.special import softmax

from lightning_uq.results import summary
from tests.metrics.reference import adaptive_error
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
