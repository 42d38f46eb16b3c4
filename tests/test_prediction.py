import math

import numpy as np
import pytest
import torch
from scipy import stats

from lightning_uq.prediction import Prediction


def test_sure_members_that_disagree_are_all_epistemic():
    prediction = Prediction.from_samples(
        torch.tensor([[[1.0, 0], [0.5, 0.5]], [[0, 1], [0.5, 0.5]]])
    )
    assert prediction.entropy.tolist() == pytest.approx([math.log(2)] * 2)
    assert prediction.epistemic.tolist() == pytest.approx([math.log(2), 0])
    assert prediction.aleatoric.tolist() == pytest.approx([0, math.log(2)])


def test_an_ensemble_of_one_is_its_member():
    probs = torch.tensor([[0.2, 0.7, 0.1]])
    alone, ensemble = Prediction.from_probs(probs), Prediction.from_samples(probs[None])
    torch.testing.assert_close(vars(ensemble) | {"samples": None}, vars(alone), rtol=0, atol=0)


def test_a_vote_can_overrule_the_mean_and_the_mean_breaks_its_ties():
    outvoted = torch.tensor([[[0.4, 0.6]], [[0.4, 0.6]], [[1.0, 0.0]]])
    assert Prediction.from_samples(outvoted).predicted == 0
    assert Prediction.from_samples(outvoted, vote=True).predicted == 1
    tied = torch.tensor([[[0.51, 0.0, 0.49]], [[0.0, 0.6, 0.4]]])
    assert Prediction.from_samples(tied, vote=True).predicted == 1


def test_dirichlet_entropies_match_sampling():
    alpha = [6.0, 1.5, 1.0, 2.5]
    draws = np.random.default_rng(0).dirichlet(alpha, 400_000)
    prediction = Prediction.from_dirichlet(torch.tensor([alpha]))
    total, aleatoric = stats.entropy(draws.mean(axis=0)), stats.entropy(draws, axis=1).mean()
    ours = [float(x) for x in (prediction.entropy, prediction.aleatoric, prediction.epistemic)]
    assert ours == pytest.approx([total, aleatoric, total - aleatoric], abs=2e-3)
