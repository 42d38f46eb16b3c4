"""A hash of a user's class, so that a network is not reused after its code has changed.

It covers the class's file, the user's own modules which that file imports, and the constants that
its methods read. Comments, docstrings, layout and the `__main__` block do not count.
"""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

_INSTALLED = [
    Path(folder).resolve()
    for folder in (
        str(Path(__file__).parents[2]),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "lightning_uq"


def code_digest(cls: type) -> str:
    parts = list(_Walk(cls.__module__.partition(".")[0]).parts(cls))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


class _Walk:
    """Visits the user's code. `package` counts as theirs even where it is installed."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._seen: set[int | Path] = set()

    def parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, str | int | float | None):
            yield repr(value)
            return
        if id(value) in self._seen:
            return
        if isinstance(value, np.ndarray | np.generic | torch.Tensor):
            yield repr(value.tolist())
        elif isinstance(value, set | frozenset):
            yield from sorted(part for each in value for part in self.parts(each))
        elif isinstance(value, partial):
            yield from self.parts((value.func, value.args, value.keywords))
        elif isinstance(value, classmethod | staticmethod):
            yield from self.parts(value.__func__)
        elif isinstance(value, property):
            yield from self.parts(value.fget)
        elif isinstance(value, tuple):
            yield from (part for each in value for part in self.parts(each))
        elif isinstance(value, list | dict):
            self._seen.add(id(value))
            yield from self.parts(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, type | FunctionType):
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if not self._is_users(str(value.__module__), file):
                yield value.__name__
                return
            self._seen.add(id(value))
            if file:
                yield from self._file(Path(file), value.__module__)
            yield from self._class(value) if isinstance(value, type) else self._function(value)
        elif isinstance(value, torch.nn.Module):
            # Not its parameters, which may be drawn anew in each process.
            yield from self.parts((type(value), repr(value), tuple(value.buffers())))
        elif isinstance(value, SimpleNamespace | Namespace) or is_dataclass(value):
            self._seen.add(id(value))
            yield from self.parts((type(value), getattr(value, "__dict__", None)))

    def _is_users(self, module: str, file: str | None) -> bool:
        package = module.partition(".")[0]
        if package == "lightning_uq" or package in sys.stdlib_module_names:
            return False
        if package == self._package or not file:
            return True
        return not any(map(Path(file).resolve().is_relative_to, _INSTALLED))

    def _class(self, cls: type) -> Iterator[str]:
        for base in cls.__bases__:
            yield base.__name__
            yield from self.parts(base)
        for name, member in sorted(vars(cls).items()):
            # Python writes these itself, and differently in each of its versions.
            is_generated = name.startswith(("__", "_abc_")) and (
                not isinstance(member, FunctionType) or is_dataclass(cls)
            )
            if not is_generated:
                yield name
                yield from self.parts(member)

    def _function(self, function: FunctionType) -> Iterator[str]:
        codes = list(_nested(function.__code__))
        try:
            yield _normalised(ast.parse(textwrap.dedent(inspect.getsource(function))))
        except (OSError, SyntaxError):
            # Code typed at a prompt has no source, and a lambda's is only part of a statement.
            for code in codes:
                yield repr([code.co_code, code.co_names])
                yield from self.parts(code.co_consts)
        yield from self.parts(function.__defaults__)
        for name in sorted({name for code in codes for name in code.co_names}):
            if name in function.__globals__ and not name.startswith("__"):
                yield from self.parts(function.__globals__[name])
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not assigned yet
                yield from self.parts(cell.cell_contents)

    def _file(self, path: Path, module: str) -> Iterator[str]:
        if path.resolve() in self._seen or path.suffix != ".py" or not path.is_file():
            return
        self._seen.add(path.resolve())
        tree = ast.parse(path.read_bytes())
        tree.body = [node for node in tree.body if not _only_starts_work(node)]
        yield _normalised(tree)
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for name in _imports(tree, package):
            # Looking inside a package imports it, which is only worth it for the user's own.
            is_users = self._origin(name.partition(".")[0], is_package=True)
            if is_users and (origin := self._origin(name)):
                yield from self._file(Path(origin), name)

    def _origin(self, module: str, *, is_package: bool = False) -> str | None:
        """Return the file of a module of the user's, or with `is_package` perhaps its folder."""
        try:
            spec = find_spec(module)
        except (ImportError, AttributeError, ValueError):  # it names a class or a function
            return None
        origin = spec and spec.origin
        if spec and not origin and is_package:
            origin = next(iter(spec.submodule_search_locations or ()), None)
        return origin if origin and self._is_users(module, origin) else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _normalised(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def _only_starts_work(node: ast.stmt) -> bool:
    is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    return is_main and not any(isinstance(each, _DEFINITIONS) for each in ast.walk(node))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
