"""Shortens the start and the end of a command's process, which are most of a small job's time."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any


@contextmanager
def without_collections() -> Iterator[None]:
    """Keep the garbage collector from going through the million objects that imports create."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        # Triton reports objects that are still there at exit as leaks.
        atexit.register(gc.unfreeze)
        if was_on:
            gc.enable()


def exit_without_teardown() -> Callable[[int], None]:
    """Return a function that sets the status with which to exit, once all exit handlers have run.

    That skips taking torch's modules apart. Call this before any import registers a handler.
    """
    statuses: list[int] = []

    def leave() -> None:
        if statuses:
            logging.shutdown()
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(statuses[0])

    atexit.register(leave)
    return statuses.append


class _Deferred(ModuleType):
    """Stands for a module while others import it. Asked for any other name, it imports that."""

    def __init__(self, name: str, **attributes: Any) -> None:
        super().__init__(name)
        package, _, own = name.partition(".")
        spec: Any = find_spec(package)
        folder = Path(spec.submodule_search_locations[0], own)
        # `from module import name` reads the path too, and must not load the module.
        vars(self).update(attributes, __path__=[str(folder)])

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        # `inspect` asks every module for its file.
        if name == "__file__":
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)


@contextmanager
def without_unused_modules() -> Iterator[None]:
    """Let Lightning and PyG be imported without torch's compiler and other large, unused modules.

    Lightning then cannot take a module that `torch.compile` has wrapped whole, so this is only for
    a process that builds its own module and trains nothing. Later imports get the real modules.
    """

    def not_compiled(function: Any = None, *_: Any, **__: Any) -> Any:
        return function or not_compiled

    wrapper = type("OptimizedModule", (), {})
    deferred = [
        _Deferred("torch._dynamo", OptimizedModule=wrapper, disable=not_compiled),
        # torchmetrics only looks whether this name is there.
        _Deferred("scipy.signal", hamming=None),
        # These bring pandas and much else.
        _Deferred("torch_geometric.datasets"),
        _Deferred("torch_geometric.llm"),
    ]
    for module in deferred:
        sys.modules.setdefault(module.__name__, module)
    try:
        yield
    finally:
        for module in deferred:
            module.withdraw()
