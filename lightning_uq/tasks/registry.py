"""The tasks by name."""

from typing import TypeVar

from lightning_uq.errors import InputError
from lightning_uq.runtime.user_code.registry import Registry
from lightning_uq.tasks.base import Task

TaskClass = TypeVar("TaskClass", bound=type[Task])

TASKS: Registry[type[Task]] = Registry("task")


def register_task(task: TaskClass) -> TaskClass:
    """A class decorator that makes a task known, also to the processes that this one starts."""
    classes = getattr(task, "classes", ())
    if not 2 <= len(set(classes)) == len(classes) or not all(isinstance(c, str) for c in classes):
        raise InputError(f"{task.__name__}.classes must be two or more different names")
    TASKS.register(task)
    return task
