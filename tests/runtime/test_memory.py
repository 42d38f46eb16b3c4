import gc
import weakref

import numpy as np

from lightning_uq.runtime.processes import memory


class Cycle:
    def __init__(self, size):
        self.itself, self.content = self, np.ones(size, np.uint8)


def test_old_cycles_are_collected_once_the_process_has_grown(monkeypatch):
    monkeypatch.setattr(memory, "_bytes_when_collected", 0)
    memory.collect_if_grown()
    for size, is_kept in ((1, True), (2**28, False)):
        cycle = Cycle(size)
        gc.collect(1)
        reference, cycle = weakref.ref(cycle), None
        memory.collect_if_grown()
        assert (reference() is not None) == is_kept
