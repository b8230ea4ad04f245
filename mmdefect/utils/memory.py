"""Reduce allocator and garbage collector overhead."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def retain_freed_memory() -> None:
    """By default glibc unmaps each large tensor, and the next step faults every page in again."""
    if platform.libc_ver()[0] == 'glibc':
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def gc_disabled() -> Iterator[None]:
    """Disable the collector while allocating many live objects, as importing PyTorch does.

    Traversing them repeatedly would take a third of that import's time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, unvisited
        if was_enabled:
            gc.enable()
