"""The activation functions that `model.activation` chooses between."""

from typing import Any

from torch import nn

from lightning_uq.runtime.settings import choice, optional

_OTHERS = {"relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "tanh": nn.Tanh}
# The overrides that the architecture study tries, for a task's `architectures`.
ACTIVATIONS = {name: {"model.activation": name} for name in ("relu", "elu", "tanh")}


def activation_choice() -> Any:
    return optional(choice("leaky_relu", "leaky_relu", *_OTHERS))


def activation(name: str, slope: float) -> nn.Module:
    """Build the named activation. Leaky ReLU works in place, so it overwrites its input."""
    return nn.LeakyReLU(slope, inplace=True) if name == "leaky_relu" else _OTHERS[name]()
