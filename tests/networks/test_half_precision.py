"""Sums under autocast. CUDA adds scattered half-precision values one by one, in half precision."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_uq.experiment import load_config
from lightning_uq.prediction import Prediction
from lightning_uq.sparse.layers import global_pool
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class
from tests.sparse.engines import scattered, tensor_on

HALF = torch.float16, torch.bfloat16
RUNNING_SUMS = {
    "scatter_add",
    "scatter_reduce",
    "index_add",
    "index_put",
    "cumsum",
    "segment_reduce",
}


class HalfSums(TorchDispatchMode):
    """Collects the operations that would keep a running sum in half precision."""

    def __init__(self):
        super().__init__()
        self.found, self.dtypes = set(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__.strip("_")
        self.dtypes.add(dtype := getattr(result, "dtype", None))
        if name in RUNNING_SUMS and dtype in HALF:
            self.found.add(name)
        return result


@pytest.mark.parametrize(
    ("task", "setting"),
    [
        ("mpv", "model.architecture=residual"),
        ("mpv", "model.architecture=paper"),
        ("single", "model.pooling=attention"),
        ("single", "model.pooling=every_level"),
        ("single", "model.pooling=last_mean"),
        ("segmentation", "model.depth=2"),
    ],
)
def test_no_network_or_gradient_sums_in_half_precision(multi_events, task, setting):
    small = [] if task == "mpv" else ["model.engine=torch", "model.filters=4"]
    model = module_class(TASKS[task], STRATEGIES["deterministic"])(
        load_config(task, [*small, setting])
    )
    batch = model.collate(sorted(multi_events[:20], key=len)[:2])
    with HalfSums() as sums:
        with torch.autocast("cpu", torch.bfloat16):
            logits = model.logits(model.networks[0], batch)
        logits.float().sum().backward()
    assert torch.bfloat16 in sums.dtypes
    assert not sums.found


def test_a_half_precision_sum_is_noticed():
    values = torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    with HalfSums() as sums:
        values.index_select(0, torch.tensor([0, 0])).sum().backward()
    assert sums.found == {"index_add"}


@pytest.mark.parametrize("dtype", HALF)
def test_pooling_thousands_of_voxels(dtype):
    images = tensor_on(("torch", "cpu"), *scattered(8000, width=20, images=1), torch.ones(8000, 1))
    features = (torch.rand(8000, 3, generator=torch.Generator().manual_seed(0)) * 40).to(dtype)
    for how in ("mean", "sum"):
        exact = getattr(features.double(), how)(dim=0, keepdim=True)
        pooled = global_pool(features, images.sites, 1, how)
        torch.testing.assert_close(pooled.double(), exact, rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", HALF)
def test_the_mean_of_many_passes(dtype):
    probs = torch.tensor([[0.375, 0.625]], dtype=dtype)
    prediction = Prediction.from_samples([probs] * 3000, most_kept=0)
    assert prediction.probs.tolist() == [[0.375, 0.625]]
    assert prediction.epistemic.item() < 1e-4


def test_a_strategys_loss_gets_float32_logits(multi_events):
    seen = []

    class Model(STRATEGIES["deterministic"], TASKS["mpv"]):
        global_step = 0

        def item_losses(self, logits, labels, progress):
            seen.append(logits.dtype)
            return super().item_losses(logits, labels, progress)

    model = Model(load_config("mpv"))
    with torch.autocast("cpu", torch.bfloat16):
        model._item_losses(model.networks[0], model.collate(multi_events[:2]), None)
    assert seen == [torch.float32]
