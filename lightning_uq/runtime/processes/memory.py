"""Gives back the memory of finished work.

A Trainer is a cycle of references, which holds its module, its callbacks and its last batch.
Python collects old cycles only once their objects are many, however large those are. So a process
that tests hundreds of times would keep gigabytes of them.
"""

import ctypes
import gc

import psutil

_SLACK_BYTES = 2**27

_bytes_when_collected = 0


def collect_if_grown() -> None:
    """Collect all garbage if the process has grown since the last time. That takes about 0.2 s."""
    global _bytes_when_collected
    process = psutil.Process()
    if process.memory_info().rss < _bytes_when_collected + _SLACK_BYTES:
        return
    gc.collect()
    # glibc keeps freed memory unless it is asked.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    _bytes_when_collected = process.memory_info().rss
