"""Cases worked by hand, most of them faults that users of other libraries have met."""

import math
from functools import partial

import pytest
import torch

from lightning_uq import InputError
from lightning_uq.metrics import (
    AdaptiveCalibrationError,
    BrierScore,
    EntropyAUROC,
    EntropyWasserstein,
    ExpectedCalibrationError,
    NegativeLogLikelihood,
    standard_metrics,
)


def binary(*confidences):
    first = torch.tensor(confidences, dtype=torch.float64)
    return torch.stack([first, 1 - first], dim=1)


def value(metric, probs, target):
    return float(metric(probs, torch.tensor(target)))


@pytest.mark.parametrize("logits", [(30, 20), (300, 200), (0.002, 0.001), (2.0000002, 2.0000001)])
def test_extreme_or_close_entropies_do_not_collapse_into_ties(logits):
    probs = torch.tensor([[logit, 0] for logit in logits], dtype=torch.float64).softmax(dim=1)
    assert value(EntropyAUROC(2), probs, [0, 1]) == 1
    assert value(EntropyAUROC(2), probs, [1, 0]) == 0


LN2 = math.log(2)
THREE_CLASSES = torch.tensor([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]])
ECE, ACE = ExpectedCalibrationError, partial(AdaptiveCalibrationError, bins=2)
MARGINAL_ACE = partial(ACE, bins=1, mode="marginal")
CASES = {
    "tied entropies count half": (EntropyAUROC, binary(0.7, 0.7, 0.7, 0.3), [0, 0, 0, 0], 0.5),
    # The right answers lie on both sides of the wrong one, so their distances add up to ln 2.
    "W1 is not the gap of means": (EntropyWasserstein, binary(1, 0.5, 0.9), [0, 0, 1], LN2 / 2),
    "1 gets no bin of its own": (partial(ECE, bins=10), binary(0.95, 1), [0, 1], 0.475),
    "ties share an edge, hits first": (ACE, binary(*[0.5] * 4), [0, 0, 1, 1], 0),
    "ties share an edge, misses first": (ACE, binary(*[0.5] * 4), [1, 1, 0, 0], 0),
    # Hits minus confidence are −0.6, 0.3 and 0.1, so the bins hold −0.45 and 0.25.
    "an item on an edge is shared": (ACE, binary(0.6, 0.7, 0.9), [1, 0, 0], 0.7 / 3),
    "fewer rows than bins": (partial(ACE, bins=9), binary(0.6, 0.7, 1), [0, 1, 0], 1.1 / 3),
    "marginal ACE counts the true class": (MARGINAL_ACE, binary(*[0.75] * 4), [0, 0, 0, 1], 0),
    "NLL": (NegativeLogLikelihood, THREE_CLASSES, [0, 2], 1.5 * LN2),
    "Brier": (BrierScore, THREE_CLASSES, [0, 2], (0.375 + 0.875) / 2),
}


@pytest.mark.parametrize(("metric", "probs", "target", "expected"), CASES.values(), ids=CASES)
def test_known_values(metric, probs, target, expected):
    assert value(metric(probs.shape[1]), probs, target) == pytest.approx(expected)


def test_probabilities_of_exactly_zero():
    results = standard_metrics(2)(binary(1, 0), torch.tensor([0, 0]))
    expected = dict.fromkeys(("accuracy", "auroc", "ace", "ace_marginal", "ece"), 0.5)
    assert results == pytest.approx(expected | {"w1": 0, "brier": 1, "nll": 63 * LN2})


def test_a_given_answer_replaces_the_most_probable_class():
    results = standard_metrics(2)(binary(0.6), torch.tensor([1]), torch.tensor([1]))
    assert (results["accuracy"], results["ece"]) == pytest.approx((1, 0.6))


@pytest.mark.parametrize("target", [[0, 0], [1, 1], [-1, -1], []])
def test_what_is_undefined_if_all_are_right_or_wrong_or_none_has_a_label(target):
    results = standard_metrics(2)(binary(0.9, 0.8)[: len(target)], torch.tensor(target).long())
    undefined = {name for name, result in results.items() if result.isnan()}
    assert undefined == ({"auroc", "w1"} if max(target, default=-1) >= 0 else set(results))


@pytest.mark.parametrize(
    ("probs", "target", "message"),
    [
        ([[0.5, 0.5], [2.0, -1.0]], [0, 0], "row 1 of probs.*softmax"),
        ([[0.2, 0.2]], [0], "row 0 of probs"),
        ([[math.nan, 1.0]], [0], "row 0 of probs"),
        ([[0.5, 0.5]], [2], "target is 2 in row 0"),
        ([[0.5, 0.5]], [-100], "target is -100"),
        ([[0.5, 0.5]], [0.0], "integers"),
        ([[0.5, 0.5]], [0, 1], "1 integers"),
        ([[0.5, 0.25, 0.25]], [0], r"\[items, 2\]"),
    ],
)
def test_bad_input_is_named_and_never_guessed_at(probs, target, message):
    with pytest.raises(InputError, match=message):
        value(EntropyAUROC(2), torch.tensor(probs), target)
