"""What a finder calls before it looks into a folder or a file. On local files, these do nothing.

Object storage is searched in a mirror, whose files have their names and sizes, and hold only the
bytes that were asked for here.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol, TypeVar

T = TypeVar("T")

_LOOKS_AT_ONCE = 16


class Source(Protocol):
    def list_folder(self, path: Path) -> None: ...

    def fill(self, path: Path, start: int, size: int | None) -> None: ...


_mirror: ContextVar[Source | None] = ContextVar("mirror", default=None)
_is_copy = ContextVar("is_copy", default=False)
_is_ahead = ContextVar("is_ahead", default=False)


@contextmanager
def searching(mirror: Source | None) -> Iterator[None]:
    """For the search of a copy: a mirror, or with None, an archive that was unpacked whole."""
    tokens = _mirror.set(mirror), _is_copy.set(True)
    try:
        yield
    finally:
        _mirror.reset(tokens[0])
        _is_copy.reset(tokens[1])


def in_copy() -> bool:
    """Whether the finder should fill in each profile's `reads`."""
    return _is_copy.get()


def in_mirror() -> bool:
    return _mirror.get() is not None


def need_folder(path: Path) -> None:
    """Call it before listing a folder, which may lie beside or above the input."""
    if mirror := _mirror.get():
        mirror.list_folder(path)


def need_bytes(path: Path, size: int | None = None, start: int = 0) -> None:
    """Call it before reading a file, or `size` bytes of it. May raise OSError."""
    if mirror := _mirror.get():
        mirror.fill(path, start, size)


def look_ahead(look: Callable[[T], object], items: Sequence[T]) -> None:
    """Rehearse a look at each item, many at once, so that the real looks wait for no request."""
    if (mirror := _mirror.get()) is None or len(items) < 2 or _is_ahead.get():
        return

    def rehearse(item: T) -> None:
        _is_ahead.set(True)
        with searching(mirror):
            look(item)

    pool = ThreadPoolExecutor(_LOOKS_AT_ONCE)
    try:
        list(pool.map(rehearse, items))
    finally:
        pool.shutdown(cancel_futures=True)
