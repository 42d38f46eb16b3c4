import pytest

from lightning_uq.runtime.processes import thread_limits
from lightning_uq.runtime.processes.worker import Worker
from tests.accelerator import stand_in


@pytest.fixture(scope="session")
def on_stand_in():
    """`on_stand_in(function, *arguments)` calls it in a process that has the stand-in device."""
    worker = Worker(thread_limits(1))

    def call(function, *arguments):
        worker.start(function, *arguments)
        return worker.result()

    try:
        call(stand_in.install)
        yield call
    finally:
        worker.close()
