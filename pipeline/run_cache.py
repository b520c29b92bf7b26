"""Results that the profiles of a run share, and that end with the run.

polars keeps the text of every Categorical column in one table for the process, and frees it only
when no frame, series or expression of that type is left. So whatever outlives a profile and may
hold such a type is cached here, never in a module's constant or with `functools.cache`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_ENTRIES = 512
"""The most results of one function that are kept. Those used longest ago go first."""

_clearers: list[Callable[[], None]] = []


def cached_for_run(function: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but bounded, and emptied when a run ends."""
    cached = lru_cache(_ENTRIES)(function)
    _clearers.append(cached.cache_clear)
    return cast(Callable[P, T], cached)


@contextmanager
def clearing_run_caches() -> Iterator[None]:
    """Empty the caches after the block. A run on another thread just fills them again."""
    try:
        yield
    finally:
        clear_run_caches()


def clear_run_caches() -> None:
    for clear in _clearers:
        clear()
