"""A stand-in for a GPU. Its tensors keep their data on the CPU, and follow CUDA's rules.

It refuses an operation that mixes devices, and records operations and waits. It says nothing of
CUDA's numerics or speed. `install` changes torch for good, so call it in a process of its own.
"""

import sys
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import lightning_uq.experiment.trial  # noqa: F401
from lightning_uq.experiment.launch import devices

NAME = "standin"
aten = torch.ops.aten

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# On CUDA, these read a value or a size back from the device.
_WAITING = {
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount, aten._linalg_eigh),
}
# The fallback does not serve these. Most would fill and resize an empty tensor.
_OWN_KERNELS = (
    *("arange", "arange.start", "arange.start_step", "eye", "eye.m", "linspace", "randperm"),
    *("_copy_from", "empty.memory_format", "empty_strided"),
)


@dataclass
class Record:
    """Operations that launch work, views, and waits by the function that caused them."""

    operations: Counter = field(default_factory=Counter)
    views: int = 0
    waits: Counter = field(default_factory=Counter)


_records = []
# torch forgets a library's kernels when it is freed.
_libraries = []


@contextmanager
def recording():
    _records.append(Record())
    try:
        yield _records[-1]
    finally:
        _records.pop()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=device()
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"{self.held} on {NAME}"

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __reduce_ex__(self, protocol):
        return DeviceTensor, (self.held,)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | {"held": copy.held}
        return memo.setdefault(id(self), copy)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"can't convert {NAME} device type tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        # In inference mode, `to`, `item` and their like arrive before they are broken down.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            return func._op_dk(_COMPOSITE, *args, **kwargs or {})
        return _run(func, *args, **kwargs or {})


@cache
def device():
    return torch.device(NAME, 0)


def _run(func, *args, **kwargs):
    if func is aten._copy_from.default:
        func, args = aten.copy_.default, (args[1], args[0], *args[2:])
    values = [*args, *kwargs.values()]
    values += [each for value in values if isinstance(value, list | tuple) for each in value]
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    _check_devices(func, args, tensors)
    leaves = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    _record(func, args, kwargs, leaves)
    # An operation in place returns the tensor that it was given.
    given = {id(_on_cpu(each)): each for each in tensors} if func._schema.is_mutable else {}
    # A view of an ordinary tensor is an ordinary tensor, even in inference mode.
    is_ordinary = func.is_view and not args[0].is_inference()
    with torch.inference_mode(False) if is_ordinary else nullcontext():
        result = func(*_on_cpu(args), **{name: _on_cpu(each) for name, each in kwargs.items()})
        result = result if leaves else _on_device(result, given)
    for each in given.values():
        if isinstance(each, DeviceTensor) and each.size() != each.held.size():
            each.data = DeviceTensor(each.held)
    return result


def _on_cpu(value):
    if isinstance(value, list | tuple):
        return list(map(_on_cpu, value))
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, DeviceTensor) else value


def _on_device(value, given):
    if isinstance(value, list | tuple):
        return type(value)(_on_device(each, given) for each in value)
    if not isinstance(value, torch.Tensor):
        return value
    return given[id(value)] if id(value) in given else DeviceTensor(value)


def _check_devices(func, args, tensors):
    """CUDA takes from the CPU only a single number, the source of a copy, and indices in `[]`."""
    if func is aten.copy_.default:
        return
    if func.overloadpacket in _INDEXING and isinstance(args[0], DeviceTensor):
        tensors = [each for each in tensors if all(each is not index for index in args[1])]
    is_written = func._schema.is_mutable and tensors and not isinstance(tensors[0], DeviceTensor)
    if is_written or any(not isinstance(each, DeviceTensor) and each.ndim for each in tensors):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {func} got {NAME} and cpu"
        )


def _record(func, args, kwargs, leaves):
    if not _records:
        return
    record, packet = _records[-1], func.overloadpacket
    if func.is_view or packet in (aten._unsafe_view, aten.empty, aten.empty_strided):
        record.views += 1
    else:
        record.operations[packet.__name__] += 1
    if packet is aten.copy_:
        # A blocking copy waits for the queued work, in either direction.
        waits = args[0].device != args[1].device and not any(args[2:])
    elif packet in _INDEXING:
        indices = [each for each in args[1] if each is not None]
        waits = any(each.dtype == torch.bool or each.is_cpu for each in indices)
    elif packet is aten.repeat_interleave:
        waits = kwargs.get("output_size") is None
    else:
        waits = packet in _WAITING or (packet is aten._to_copy and leaves)
    if waits:
        callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
        ours = (code.co_name for code in callers if "/lightning_uq/" in code.co_filename)
        record.waits[next(ours, packet.__name__)] += 1


class StandInAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass

    @staticmethod
    def get_parallel_devices(devices):
        return [device()]

    @staticmethod
    def name():
        return NAME


def install():
    """Register the device with torch and Lightning, and let the runner's `auto` take it."""
    _setup_privateuseone_for_python_backend(NAME)
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_run, "PrivateUse1")
    for name in _OWN_KERNELS:
        packet, _, overload = name.partition(".")
        func = getattr(getattr(aten, packet), overload or "default")
        kernels.impl(name, partial(_run, func), "PrivateUse1")

    AcceleratorRegistry.register(NAME, StandInAccelerator)
    usual_strategy, usual_device = _AcceleratorConnector._choose_strategy, devices.this_device

    def choose_strategy(connector):
        is_ours = isinstance(connector.accelerator, StandInAccelerator)
        return SingleDeviceStrategy(device()) if is_ours else usual_strategy(connector)

    def this_device(config):
        return usual_device(config) if config.trainer.accelerator == "cpu" else device()

    _AcceleratorConnector._choose_strategy = choose_strategy
    for name, module in list(sys.modules.items()):
        if name.startswith("lightning_uq") and vars(module).get("this_device") is usual_device:
            module.this_device = this_device
    _libraries.extend([fallback, kernels])
