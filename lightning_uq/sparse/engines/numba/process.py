"""The two settings of the process that the engine's speed depends on."""

import ctypes
import os
import platform
from functools import cache

import numba
import torch

# From glibc's malloc.h, with the largest value that each takes.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = (-1, 2**31 - 1), (-3, 2**25)


def use_torchs_threads() -> int:
    """Make numba use as many threads as torch does, and return the count."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Starting numba's threads resets torch's count, as the two share OpenMP.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the next step, unless the user has tuned it.

    It otherwise returns a step's features to the system, which must map and zero them again.
    """
    tuned = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & set(os.environ)
    if tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    if platform.libc_ver()[0] == "glibc":
        for setting in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(*setting)
