import sys

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.plugins import HalfPrecision

from lightning_uq.metrics import standard_metrics
from tests.metrics.reference import reference_metrics, synthetic


@pytest.mark.parametrize("name", ["ece", "ace"])
def test_counting_goes_on_past_where_float32_stops(name):
    # Twenty million rows, with the accuracy 0.05 under the confidence.
    confidence = torch.tensor([0.95, 0.99]).repeat_interleave(500_000)
    probs = torch.stack([confidence, 1 - confidence], dim=1)
    target = (torch.arange(10**6) % 100 >= (100 * confidence - 5).round()).long()
    metric = standard_metrics(2)[name]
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
    # A forked process must not use its parent's thread pool.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=len(shares))
    probs, target = synthetic(sum(shares), "tied", 3)
    metrics = standard_metrics(5, max_items=len(target))
    if shares[rank]:
        metrics.update(*(torch.from_numpy(each).split(shares)[rank] for each in (probs, target)))
    results = {name: float(value) for name, value in metrics.compute().items()}
    dist.destroy_process_group()
    assert results == pytest.approx(reference_metrics(probs, target), abs=1e-7)


def test_ranks_add_up_also_when_uneven_or_never_updated(tmp_path, monkeypatch):
    interface, method = ("lo0", "spawn") if sys.platform == "darwin" else ("lo", "fork")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", interface)
    # This raises if any rank's assertion fails.
    torch.multiprocessing.start_processes(_rank, ([301, 0, 98], tmp_path), 3, start_method=method)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("when", ["before", "midway"])
def test_casting_the_module_changes_no_metric(dtype, when):
    probs, target = synthetic(3000, "calibrated", seed=0)
    halves = [torch.from_numpy(each).chunk(2) for each in (probs, target)]
    # Lightning's true half precision also changes the default dtype, in every step.
    with HalfPrecision("bf16-true" if dtype == torch.bfloat16 else "16-true").forward_context():
        module = torch.nn.ModuleDict({"metrics": standard_metrics(5, max_items=3000)})
        for number, batch in enumerate(zip(*halves, strict=True)):
            if number == ["before", "midway"].index(when):
                module.to(dtype)
            module["metrics"].update(*batch)
        results = {name: float(value) for name, value in module["metrics"].compute().items()}
    assert results == pytest.approx(reference_metrics(probs, target), abs=1e-7)


def test_a_cast_still_moves_the_state_to_its_device():
    metric = standard_metrics(5)["accuracy"].to("meta", torch.float16)
    metric.reset()
    assert {each.device.type for each in metric.metric_state.values()} == {"meta"}
    assert {each.dtype for each in metric.metric_state.values()} <= {torch.int64, torch.float64}
