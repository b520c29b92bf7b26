"""Sizes the thread pools and tunes the allocators of a process that npuflow has to itself."""

import ctypes
import os
import sys

from pipeline.execute.resources import default_threads

_JEMALLOC = "dirty_decay_ms:10000,oversize_threshold:0,lg_extent_max_active_fit:20"
"""For polars: keep freed memory for ten seconds, large blocks too, and reuse it for any size."""
_GLIBC_MALLOC = {-8: 1, -4: 0, -1: 1 << 30}
"""For numpy, M_ARENA_MAX, M_MMAP_MAX and M_TRIM_THRESHOLD: one heap for all threads and sizes."""


def size_thread_pools(threads: int | None) -> None:
    """Call before importing polars and numpy, or each starts a thread per core of the host."""
    if threads is not None:
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    os.environ.setdefault("POLARS_MAX_THREADS", str(default_threads()))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _reuse_memory(threads or default_threads())


def _reuse_memory(threads: int) -> None:
    """Make the allocators keep freed memory, so that the next column causes no page faults."""
    if sys.platform != "linux":
        return
    # With the 64 KiB pages of some Arm kernels, a huge page is 512 MiB.
    huge = ",thp:always" if os.sysconf("SC_PAGE_SIZE") == 4096 else ""
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{threads // 4 + 1},{_JEMALLOC}{huge}")
    # All threads share the lock of a single heap, and its gain is measured only for two.
    if threads <= 2 and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _GLIBC_MALLOC.items():
            mallopt(option, value)
