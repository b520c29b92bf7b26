"""Finds bytes that a faulty copy put into a dump twice.

Records hold times, so no two stretches of a healthy file are equal. The first bytes mostly show a
difference, and a file is read whole only if they do not.
"""

import filecmp
from collections.abc import Iterator, Sequence
from pathlib import Path

_HEAD_BYTES = 512
_BLOCK_BYTES = 1 << 20


def copies(files: Sequence[tuple[Path, int]]) -> Iterator[tuple[Path, Path]]:
    """Takes paths with their sizes. Yields each file that equals an earlier one, with that one."""
    originals: dict[tuple[int, bytes], list[Path]] = {}
    for path, size in files if len(files) > 1 else ():
        with path.open("rb", buffering=0) as file:
            alike = originals.setdefault((size, file.read(_HEAD_BYTES)), [])
        if original := next((one for one in alike if filecmp.cmp(one, path, shallow=False)), None):
            yield path, original
        else:
            alike.append(path)


def repeats_after(path: Path, size: int, period: int) -> bool:
    """Whether a file of `size` bytes is its first `period` bytes, twice or more."""
    if not 0 < period < size or size % period:
        return False
    with path.open("rb", buffering=0) as file:
        at, count = 0, _HEAD_BYTES
        while count := min(count, size - period - at):
            file.seek(at)
            earlier = file.read(count)
            file.seek(at + period)
            if file.read(count) != earlier:
                return False
            at, count = at + count, _BLOCK_BYTES
    return True
