"""Choosing a GPU. Only torch's C layer is replaced, so its own Python code runs as on a cluster."""

from types import SimpleNamespace

import pytest
import torch

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.experiment import load_config
from lightning_uq.experiment.launch import cuda, devices

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
GPUS = {"V100": (7, 0), "A100": (8, 0), "L4": (8, 9), "future": (13, 0)}
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable\nFor debugging"

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it replaces torch's CUDA")


@pytest.fixture
def machine(monkeypatch):
    """`machine(*gpus)` gives the list of the GPUs on which a kernel is then launched."""
    launched, ones = [], torch.ones

    def build(*names, driver_error=None, busy=False):
        def start():
            if driver_error:
                raise RuntimeError(driver_error)

        def properties(index):
            major, minor = GPUS[names[index]]
            return SimpleNamespace(name=names[index], major=major, minor=minor)

        def launch(*size, device=None, **options):
            if device is not None and torch.device(device).type == "cuda":
                launched.append(device.index)
                if busy or names[device.index] == "V100":
                    raise torch.AcceleratorError(BUSY if busy else NO_KERNEL)
            return ones(*size, **options)

        checks = [(torch.cuda._check_capability, []), (torch.cuda._check_cubins, [])]
        for owner, name, value in [
            (torch._C, "_cuda_getDeviceCount", lambda: 0 if driver_error else len(names)),
            (torch._C, "_cuda_getArchFlags", lambda: CUDA_13),
            (torch._C, "_cuda_init", start),
            (torch.cuda, "_device_count_nvml", lambda: len(names)),
            (torch.cuda, "_get_device_properties", properties),
            (torch.cuda, "_cudart", object()),
            (torch.cuda, "_initialized", False),
            (torch.cuda, "_cached_device_count", None),
            (torch.cuda, "_queued_calls", checks),
            (torch.cuda, "_lazy_seed_tracker", SimpleNamespace(get_calls=list)),
            (torch.version, "cuda", "13.0"),
            (torch, "ones", launch),
        ]:
            monkeypatch.setattr(owner, name, value, raising=False)
        return launched

    caches = cuda.usable_gpus, cuda.try_gpu, devices._warn_once
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for each in caches:
        each.cache_clear()
    yield build
    for each in caches:
        each.cache_clear()


def config_with(*overrides):
    return load_config("mpv", list(overrides))


@pytest.mark.parametrize(
    ("gpu", "driver_error", "words"),
    [
        ("A100", OLD_DRIVER, ["up to 12.4", "CUDA 13.0", "built for CUDA 12,", "make torch"]),
        ("V100", None, ["GPU 0 (V100)", "capability 7.0", "built for CUDA 12.6", "make torch"]),
        ("A100", "CUDA unknown error.", ["CUDA unknown error. Check the driver"]),
    ],
)
def test_a_gpu_that_cannot_run_is_not_chosen(machine, caplog, capsys, gpu, driver_error, words):
    machine(gpu, driver_error=driver_error)
    assert torch.cuda.device_count() == 1
    config = config_with("trainer.devices=auto")
    for _ in range(2):
        devices.check_machine(config)
    assert (devices.this_device(config).type, devices.gpu_sets(config)) == ("cpu", [])
    (warning,) = caplog.messages
    assert all(each in warning for each in ["Using the CPU", *words])
    assert main(["fit", "--config", "mpv", "trainer.accelerator=gpu"]) == 2
    message = capsys.readouterr().err
    assert all(each in message for each in words)


def test_a_gpu_gets_a_context_only_in_the_process_that_uses_it(machine, caplog):
    launched, config = machine("A100", "L4"), config_with()
    devices.check_machine(config)
    assert (devices.gpu_count(config), launched, caplog.messages) == (2, [], [])
    for _ in range(2):
        with devices.computing(config):
            assert launched == [0]


def test_a_gpu_that_the_build_does_not_list_is_kept_if_it_runs(machine):
    launched = machine("future")
    assert (devices.gpu_count(config_with()), launched) == (1, [0])


def test_a_busy_gpu_is_named_before_any_work(machine):
    machine("A100", busy=True)
    with pytest.raises(InputError, match=r"GPU 0 \(A100\) cannot run: .* unavailable\. See"):
        devices.computing(config_with()).__enter__()


def test_old_and_new_gpus_in_one_machine(machine, monkeypatch, caplog):
    machine("A100", "V100", "L4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    devices.check_machine(config_with())
    assert devices.gpu_sets(config_with()) == [{"CUDA_VISIBLE_DEVICES": "4"}]
    assert "only 1 of the GPUs" in caplog.text
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES=4,7"):
        devices.check_machine(config_with("trainer.devices=2"))


def test_the_cpu_accelerator_leaves_cuda_alone(machine, caplog):
    machine("V100")
    devices.check_machine(config_with("trainer.accelerator=cpu"))
    assert not torch.cuda.is_initialized()
    assert not caplog.messages


def test_a_build_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match=r"has no CUDA\. .*make torch"):
        devices.check_machine(config_with("trainer.accelerator=cuda"))
