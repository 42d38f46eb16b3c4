"""Turns this package's objects into plain data for `save_tensors`, and back.

Pickle would do the same, but loading a pickle can run any code. Here no function is ever named or
called: an object is filled in place, or made without its constructor.
"""

import json
import sys
from collections.abc import Iterable
from inspect import Signature
from typing import Any

import numpy as np
import torch

_PACKAGE = "lightning_uq."


def state_of(root: Any, unchanged: Iterable[Any] = ()) -> Any:
    """Return all that `root` holds, apart from functions and the `unchanged` objects."""
    skipped = set(map(id, unchanged))
    # An array that several objects share is stored once.
    tensors: dict[int, torch.Tensor] = {}

    def state(value: Any) -> Any:
        match value:
            case np.generic():
                return "scalar", value.item(), value.dtype.str
            case None | bool() | int() | float() | str() | torch.Tensor():
                return value
            case np.ndarray() if value.dtype.kind == "U":
                return "strings", value.tolist()
            case np.ndarray():
                if id(value) not in tensors:
                    tensors[id(value)] = torch.from_numpy(value.copy(order="K"))
                return "array", tensors[id(value)]
            case np.random.Generator():
                return "generator", json.dumps(value.bit_generator.state)
            case _ if id(value) in skipped:
                return ("unchanged",)
            case dict():
                return "dict", [(state(key), state(each)) for key, each in value.items()]
            case _ if type(value) in (list, tuple, set):
                return type(value).__name__, list(map(state, value))
            case _ if isinstance(value, torch.nn.Module) or _is_ours(value):
                held = list(value) if isinstance(value, tuple) else vars(value)
                return "object", type(value).__module__, type(value).__name__, state(held)
            case _ if callable(value) or isinstance(value, torch.device | torch.dtype | Signature):
                return ("unchanged",)
        raise TypeError(f"cannot save the state of a {type(value).__name__}")

    return state(root)


def restored(state: Any, fresh: Any = None) -> Any:
    """Return what `state_of` was given. `fresh`, a new object of that kind, is filled in place."""
    match state:
        case ("unchanged",):
            return fresh
        case ("scalar", value, dtype):
            return np.dtype(dtype).type(value)
        case ("strings", values):
            return np.array(values)
        case ("array", tensor):
            return tensor.numpy()
        case ("generator", position):
            fresh.bit_generator.state = json.loads(position)
            return fresh
        case ("dict", pairs):
            # The fresh one may be a defaultdict, or an object's attributes.
            result = fresh if isinstance(fresh, dict) else {}
            before = dict(result)
            result.clear()
            for key, each in pairs:
                result[restored(key)] = restored(each, before.get(restored(key)))
            return result
        case ("list" | "tuple" | "set" as kind, values):
            return {"list": list, "tuple": tuple, "set": set}[kind](map(restored, values))
        case ("object", module, name, held):
            if (type(fresh).__module__, type(fresh).__name__) != (module, name):
                kind = _our_class(module, name)
                if issubclass(kind, tuple):
                    return tuple.__new__(kind, restored(held))
                fresh = object.__new__(kind)
            restored(held, vars(fresh))
            return fresh
    return state


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith(_PACKAGE)


def _our_class(module: str, name: str) -> type:
    kind = getattr(sys.modules.get(module), name, None)
    if not isinstance(kind, type) or not kind.__module__.startswith(_PACKAGE):
        raise TypeError(f"{module}.{name} is no class of this package")
    return kind
