import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.selection.calibration import reliability
from lightning_uq.selection.definition import SelectConfig
from lightning_uq.selection.sample import Scorer
from lightning_uq.selection.selector import Selector
from tests.selection.synthetic import ONE_E_NP, block, thinned


def fitted(*held_out):
    return Selector.fit(ONE_E_NP, SelectConfig(), held_out, level=0.9)


def test_independent_calibrated_particles_give_a_calibrated_probability():
    samples = [Scorer(ONE_E_NP).score(block(500, seed)) for seed in range(60)]
    p_values = np.array([reliability(each.raw, each)["p_value"] for each in samples])
    assert (p_values < 0.01).sum() <= 1
    assert sum(each.raw.sum() for each in samples) == pytest.approx(
        sum(each.true_signal.sum() for each in samples), rel=0.02
    )


def test_mistakes_that_go_together_are_found_and_recalibrated():
    selector = fitted(block(20_000, 0, shared=0.2))
    scored = selector.scorer.score(block(4000, 1, shared=0.2))
    assert reliability(scored.raw, scored)["p_value"] < 1e-6
    assert reliability(selector.probability(scored), scored)["p_value"] > 0.01
    assert selector.for_sample(scored, "auto").recalibration is selector.recalibration


def test_the_probability_stays_true_for_a_signal_of_half_a_percent():
    pulls, unmoved, stated, real = [], [], 0, 0
    for seed in range(12):
        selector = fitted(block(3000, 100 + seed))
        scored = thinned(selector.scorer.score(block(8000, seed)), 0.07, seed)
        weight, signal = scored.interaction_weight, scored.weight @ scored.true_signal
        assert signal / weight.sum() == pytest.approx(0.005, abs=0.002)
        unmoved.append(weight @ selector.probability(scored) / signal)
        selector = selector.for_sample(scored, "auto")
        probability = selector.probability(scored)
        pulls.append((weight @ probability - signal) / selector.recalibration.error_of_sum(scored))
        selected = weight * selector.selected(scored, probability)
        stated, real = stated + selected @ probability, real + selected @ scored.is_signal
    assert np.mean(unmoved) > 1.2
    assert abs(np.mean(pulls)) < 0.8
    assert 0.4 < np.std(pulls) < 1.6
    assert stated == pytest.approx(real, rel=0.04)


def test_a_share_cannot_be_set_without_enough_held_out_signal():
    selector = fitted(block(5, 0))
    scored = selector.scorer.score(block(50, 1))
    assert (selector.probability(scored) == scored.score).all()
    with pytest.raises(InputError, match=r"select\.held_out"):
        selector.for_sample(scored, "0.005")
