import json
import sys

import pytest
import torch
import torch.distributed as dist

from lightning_uq.metrics import (
    AdaptiveCalibrationError,
    ExpectedCalibrationError,
    standard_metrics,
)
from tests.metrics.reference import reference_metrics, synthetic


@pytest.mark.parametrize("kind", [ExpectedCalibrationError, AdaptiveCalibrationError])
def test_counting_goes_on_past_where_float32_stops(kind):
    # Twenty million rows, with the accuracy 0.05 under the confidence.
    confidence = torch.tensor([0.95, 0.99]).repeat_interleave(500_000)
    probs = torch.stack([confidence, 1 - confidence], dim=1)
    target = (torch.arange(10**6) % 100 >= (100 * confidence - 5).round()).long()
    metric = kind(2)
    for _ in range(20):
        metric.update(probs, target)
    assert float(metric.compute()) == pytest.approx(0.05, abs=1e-6)


def test_the_state_has_a_fixed_size_and_keeps_its_precision():
    def layout(metrics):
        return [(s.shape, s.dtype) for m in metrics.values() for s in m.metric_state.values()]

    metrics = standard_metrics(5)
    before = layout(metrics)
    metrics.half().update(*map(torch.from_numpy, synthetic(50_000, "calibrated", seed=0)))
    assert layout(metrics) == before
    assert {dtype for _, dtype in before} == {torch.int64, torch.float64}


def _rank(rank, shares, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=len(shares))
    probs, target = (
        torch.from_numpy(each).split(shares) for each in synthetic(sum(shares), "tied", 3)
    )
    metrics = standard_metrics(5)
    if shares[rank]:
        metrics.update(probs[rank], target[rank])
    results = {name: float(value) for name, value in metrics.compute().items()}
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


def test_ranks_add_up_also_when_uneven_or_never_updated(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    shares = [301, 0, 98]
    torch.multiprocessing.spawn(_rank, (shares, tmp_path), nprocs=3)
    expected = pytest.approx(reference_metrics(*synthetic(399, "tied", 3)), abs=1e-7)
    for rank in range(3):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == expected
