"""Keeps the precision of tensors when the module that holds them is cast to another."""

from collections.abc import Callable

from torch import Tensor


def without_cast(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Apply a function of `nn.Module._apply` to a tensor, but keep the tensor's dtype."""
    probe = convert(tensor.new_empty(0))
    return convert(tensor) if probe.dtype == tensor.dtype else tensor.to(probe.device)
