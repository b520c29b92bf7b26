"""Gives the memory that numpy has freed back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """numpy and polars have an allocator each, and neither can use what the other holds back."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
