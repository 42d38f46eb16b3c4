"""The tasks by name: the project's own, and those of the files that a user names.

Only the user's own script or environment names such a file. A config or a run folder never does,
so opening someone else's runs no code of theirs.
"""

import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TypeVar

from lightning_uq.errors import InputError
from lightning_uq.tasks.base import Task
from lightning_uq.tasks.images import Segmentation, SingleParticle
from lightning_uq.tasks.mpv import MultiParticle

VARIABLE = "LIGHTNING_UQ_TASKS"
BUILT_IN = {task.task: task for task in (MultiParticle, SingleParticle, Segmentation)}

TaskClass = TypeVar("TaskClass", bound=type[Task])


class _Registry(Mapping[str, type[Task]]):
    def __init__(self) -> None:
        self.known: dict[str, type[Task]] = dict(BUILT_IN)
        self.files: set[Path] = set()
        self._loading: Path | None = None

    def __getitem__(self, name: str) -> type[Task]:
        return self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[str, type[Task]]:
        if self._loading:
            raise InputError(
                f"{self._loading} starts work when it is imported. "
                'Put that under `if __name__ == "__main__":`.'
            )
        for name in filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)):
            if (path := Path(name).expanduser().resolve()) not in self.files:
                self._load(path)
        return self.known

    def _load(self, path: Path) -> None:
        spec = spec_from_file_location(f"lightning_uq_task_{len(self.files)}", path)
        if not (path.is_file() and spec and spec.loader):
            raise InputError(f"{VARIABLE} names {path}, which is no Python file")
        sys.modules[spec.name], self._loading = module_from_spec(spec), path
        try:
            spec.loader.exec_module(sys.modules[spec.name])
        finally:
            self._loading = None
        self.files.add(path)


TASKS = _Registry()


def register_task(task: TaskClass) -> TaskClass:
    """A class decorator that makes a task known, also to the processes that this one starts."""
    name, classes = getattr(task, "task", ""), getattr(task, "classes", ())
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in BUILT_IN:
        raise InputError(f"{task.__name__}.task must be a new name in lower case, such as digits")
    if not 2 <= len(set(classes)) == len(classes) or not all(isinstance(c, str) for c in classes):
        raise InputError(f"{task.__name__}.classes must be two or more different names")
    if lacking := sorted(task.__abstractmethods__):
        raise InputError(f"{task.__name__} must define {' and '.join(lacking)}")
    if not all(map(is_dataclass, task.sections.values())):
        raise InputError(f"each of {task.__name__}.sections must be a dataclass")
    TASKS.known[name] = task
    # A notebook has no file, and its tasks run only in its own process.
    if file := getattr(inspect.getmodule(task), "__file__", None):
        TASKS.files.add(Path(file).resolve())
        named = [*os.environ.get(VARIABLE, "").split(os.pathsep), str(Path(file).resolve())]
        os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys(filter(None, named)))
    return task
