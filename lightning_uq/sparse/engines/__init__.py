"""The engines. Each is imported only when chosen, since two of them are optional."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from lightning_uq.errors import InputError

ENGINES = ("torch", "numba", "triton", "minkowski")

_OPTIONAL = {
    "triton": ("triton", "Install the project's triton extra."),
    "minkowski": ("MinkowskiEngine", "Run `make minkowski`, or use model.engine=auto."),
}


def engine_for(name: str, device: torch.device) -> ModuleType:
    """Return the engine's module, whose `make_sites` builds `Sites` from sorted, distinct keys."""
    if name == "auto":
        # Triton is not the default until it is shown to be right and faster on a real GPU.
        name = "numba" if device.type == "cpu" else "torch"
    if name in _OPTIONAL and find_spec(_OPTIONAL[name][0]) is None:
        library, cure = _OPTIONAL[name]
        raise InputError(f"model.engine={name} needs {library}, which is not installed. {cure}")
    engine = import_module(f"{__name__}.{name}")
    if not engine.runs_on(device):
        raise InputError(f"model.engine={name} cannot run on {device.type}. Use model.engine=auto.")
    return engine
