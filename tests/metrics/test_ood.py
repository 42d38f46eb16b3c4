import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from lightning_uq.metrics.ood import OodDetection


@pytest.mark.parametrize(("items", "decimals"), [(300, 1), (300, 9), (700_000, 9)])
def test_against_scikit_learn(items, decimals):
    rng = np.random.default_rng(0)
    is_unknown = rng.random(items) < 0.3
    score = rng.beta(1 + is_unknown, 3).round(decimals)
    metric = OodDetection()
    for rows in np.array_split(np.arange(items), 3):
        metric.update(torch.tensor(score[rows]), torch.tensor(is_unknown[rows]))
    false, true, _ = roc_curve(~is_unknown, -score, drop_intermediate=False)
    expected = {"auroc": roc_auc_score(is_unknown, score), "fpr95": false[true.searchsorted(0.95)]}
    assert metric.compute() == pytest.approx(expected, abs=1e-4)
