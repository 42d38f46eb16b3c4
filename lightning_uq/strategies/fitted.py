"""Holds what a strategy fits after training, so that it is saved and moved with the module."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


class FittedTensors(nn.Module):
    """Buffers whose names and shapes are unknown until they are fitted or loaded."""

    def set(self, tensors: Mapping[str, Tensor]) -> None:
        self._buffers.clear()
        for name, value in tensors.items():
            # A buffer's name may not have a dot, as those of a state dict do.
            self.register_buffer(name.replace(".", "/"), value.detach().clone())

    def as_dict(self) -> dict[str, Tensor]:
        buffers = self.named_buffers(remove_duplicate=False)
        return {name.replace("/", "."): value for name, value in buffers}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any, **__: Any) -> None:
        self.set({k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)})
