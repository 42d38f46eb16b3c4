"""Keeps tensors from losing precision, under autocast or when their module is cast."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def at_least_float32(values: Tensor) -> Tensor:
    """Widen half precision, in which a running sum stops growing after some hundred terms."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def without_cast(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Apply a function of `nn.Module._apply` to a tensor, but keep the tensor's dtype."""
    probe = convert(tensor.new_empty(0))
    return convert(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    # Not every kind of device has an autocast to switch off.
    is_on = device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()
