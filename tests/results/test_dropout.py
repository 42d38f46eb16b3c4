import numpy as np
import pytest
from scipy.stats import beta, norm

from lightning_uq.results.dropout import SignificanceSummary


def summary_of(own, centre):
    summary, zeros = SignificanceSummary(("a", "b"), centre, None), np.zeros(own.shape[1], int)
    summary.add(np.stack([own, 1 - own], axis=2), zeros, zeros, np.arange(len(zeros)))
    return summary


def test_the_map_and_the_2_sigma_band_of_a_beta_distribution():
    own = beta.ppf((np.arange(5000) + 0.5) / 5000, 6, 2)[:, None]
    result = summary_of(own, "median").result()
    found = [result[f"true_class_{name}"] for name in ("map", "low_2sigma", "high_2sigma")]
    assert found == pytest.approx([5 / 6, *beta.ppf(norm.cdf([-2, 2]), 6, 2)], abs=2e-3)


def test_an_item_is_stable_only_once_its_centre_stays():
    own = np.full((300, 2), 0.6)
    # The second item's mean is 0.6 after 10 passes, 0.8 after 30, and 0.6 after 100 and 300.
    own[10:30, 1], own[30:50, 1] = 0.9, 0.3
    summary = summary_of(own, "mean")
    assert summary.items()["stable_after"].tolist() == [10, 100]
    rows = [row for row in summary.result()["convergence"] if row["centre"] == "mean"]
    assert [row["stable"] for row in rows] == [0.5, 0.5, 1, 1]
    trace = summary.drawn()["traces"][0]
    assert trace["row"] == 1
    assert trace["mean"] == pytest.approx([0.6, 0.8, 0.6, 0.6])
    assert trace["observed"] == pytest.approx([1, 1, 0.8, 280 / 300])
