"""The engines. Each is imported only when chosen, since two of them are optional."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

from lightning_uq.errors import InputError
from lightning_uq.sparse.sites import Sites

ENGINES = ("torch", "numba", "triton", "minkowski")

_OPTIONAL = {
    "triton": ("triton", "Install the project's triton extra."),
    "minkowski": ("MinkowskiEngine", "Run `make minkowski`, or use model.engine=auto."),
}


def engine_for(name: str, device: torch.device) -> Callable[[Tensor], Sites]:
    """Return the engine's function that builds `Sites` from sorted, distinct keys on `device`."""
    if name == "auto":
        # Triton is not the default until it is shown to be right and faster on a real GPU.
        name = "numba" if device.type == "cpu" else "torch"
    if name in _OPTIONAL and find_spec(_OPTIONAL[name][0]) is None:
        library, cure = _OPTIONAL[name]
        raise InputError(f"model.engine={name} needs {library}, which is not installed. {cure}")
    engine = import_module(f"{__name__}.{name}")
    if not engine.runs_on(device):
        raise InputError(f"model.engine={name} cannot run on {device.type}. Use model.engine=auto.")
    return engine.make_sites
