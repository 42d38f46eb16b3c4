"""Holds what a strategy fits after training, so that it is saved and moved with the module."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_uq.runtime.precision import without_cast


class FittedTensors(nn.Module):
    """Buffers whose names and shapes are unknown until they are fitted or loaded.

    One that was fitted in float64 stays so when the module is cast. The others follow the module.
    """

    _in_float64: frozenset[str] = frozenset()

    def set(self, tensors: Mapping[str, Tensor]) -> None:
        self._buffers.clear()
        for name, value in tensors.items():
            # A buffer's name may not have a dot, as those of a state dict do.
            self.register_buffer(name.replace(".", "/"), value.detach().clone())
        buffers = self.named_buffers(remove_duplicate=False)
        self._in_float64 = frozenset(name for name, each in buffers if each.dtype == torch.float64)

    def as_dict(self) -> dict[str, Tensor]:
        buffers = self.named_buffers(remove_duplicate=False)
        return {name.replace("/", "."): value for name, value in buffers}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name, value in list(self.named_buffers(remove_duplicate=False)):
            self._buffers[name] = without_cast(fn, value) if name in self._in_float64 else fn(value)
        return self

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any, **__: Any) -> None:
        self.set({k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)})
