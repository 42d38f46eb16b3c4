"""Classes by name: the project's own, and those in the files that a user names.

Only the user's own script or environment names such a file. A run folder never does, so opening
someone else's run executes none of their code.
"""

import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, TypeVar

from lightning_uq.errors import InputError
from lightning_uq.runtime.user_code.digest import code_digest, is_built_in

VARIABLE = "LIGHTNING_UQ_TASKS"

Class = TypeVar("Class", bound=type)


class _UserFiles:
    """Imports each file that `VARIABLE` names, once."""

    def __init__(self) -> None:
        self.imported: set[Path] = set()
        self._importing: Path | None = None

    def import_all(self) -> None:
        if self._importing:
            raise InputError(
                f"{self._importing} starts work when it is imported. "
                'Put that under `if __name__ == "__main__":`.'
            )
        for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
            path = Path(name).expanduser().resolve()
            # DDP starts a script again, with the variable that the script's first process set.
            if path not in self.imported and path != _file_of(sys.modules["__main__"]):
                self._import(path)

    def add(self, path: Path) -> None:
        """Name an imported file to the processes that this one starts."""
        self.imported.add(path)
        named = [*os.environ.get(VARIABLE, "").split(os.pathsep), str(path)]
        os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys(filter(None, named)))

    def _import(self, path: Path) -> None:
        spec = spec_from_file_location(f"lightning_uq_task_{len(self.imported)}", path)
        if not (path.is_file() and spec and spec.loader):
            raise InputError(f"{VARIABLE} names {path}, which is no Python file")
        # As when it is run as a script, it may import the modules beside it.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[spec.name], self._importing = module_from_spec(spec), path
        try:
            spec.loader.exec_module(sys.modules[spec.name])
        finally:
            self._importing = None
        self.imported.add(path)


USER_FILES = _UserFiles()


class Registry(Mapping[str, Class]):
    """Tasks or strategies, each under the value of its class attribute `attribute`."""

    def __init__(self, attribute: str, *built_in: Class) -> None:
        self._attribute = attribute
        self.known: dict[str, Class] = {getattr(cls, attribute): cls for cls in built_in}
        self._digests: dict[type, str] = {}

    def __getitem__(self, name: str) -> Class:
        USER_FILES.import_all()
        return self.known[name]

    def __iter__(self) -> Iterator[str]:
        USER_FILES.import_all()
        return iter(self.known)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def built_in(self) -> dict[str, Class]:
        return {name: cls for name, cls in self.known.items() if is_built_in(cls)}

    def register(self, cls: Any) -> None:
        name = getattr(cls, self._attribute, "")
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in self.built_in:
            raise InputError(
                f"{cls.__name__}.{self._attribute} must be a new name in lower case, such as "
                f"my_{self._attribute}"
            )
        if lacking := sorted(cls.__abstractmethods__):
            raise InputError(f"{cls.__name__} must define {' and '.join(lacking)}")
        if not all(map(_has_defaults, cls.sections.values())):
            raise InputError(
                f"each of {cls.__name__}.sections must be a dataclass with a default for each field"
            )
        self.known[name] = cls
        # A notebook has no file, and its classes work only in its own process.
        if not is_built_in(cls) and (file := _file_of(inspect.getmodule(cls))):
            USER_FILES.add(file)
            # Now, since the file may be edited while this process still runs the old code.
            self._digests[cls] = code_digest(cls)

    def code_digest(self, cls: type) -> str | None:
        """Return the hash of a user's class, or None for one of the project's."""
        return None if is_built_in(cls) else self._digests.get(cls) or code_digest(cls)


def _file_of(module: Any) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None


def _has_defaults(section: Any) -> bool:
    return is_dataclass(section) and not any(
        each.default is MISSING and each.default_factory is MISSING for each in fields(section)
    )
