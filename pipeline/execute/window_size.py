"""Whether a profile fits in memory, and if not, how large its windows are."""

from dataclasses import dataclass

from pipeline.config.model import Executor
from pipeline.execute.resources import PROCESS_BYTES

_BYTES_PER_ROW = 550
"""What a window costs for each of its rows, in the stage that needs the most."""
_FEWEST_ROWS, _GOOD_ROWS, _MOST_ROWS = 1 << 16, 1 << 18, 1 << 20
"""Smaller windows spend their time in Python, and larger ones gain nothing."""

_LEAST_ROOM_BYTES = 4 * _FEWEST_ROWS * _BYTES_PER_ROW


@dataclass(frozen=True)
class WindowSize:
    rows: int
    at_once: int
    room_bytes: int
    """What the limit leaves for tables."""


def room_for_tables(limit_bytes: int) -> int:
    return limit_bytes - PROCESS_BYTES


def window_size(
    executor: Executor, limit_bytes: int, needed_bytes: int, threads: int
) -> WindowSize | None:
    """None for a profile that needs no more than the limit leaves: it is not spilled."""
    room_bytes = max(room_for_tables(limit_bytes), _LEAST_ROOM_BYTES)
    if executor.window_rows:
        return WindowSize(executor.window_rows, threads, room_bytes)
    if needed_bytes <= room_bytes:
        return None
    room_rows = room_bytes // _BYTES_PER_ROW
    # A sink writes one window while the threads make the next ones.
    at_once = max(min(threads, room_rows // _GOOD_ROWS - 1), 1)
    rows = min(max(room_rows // (at_once + 1), _FEWEST_ROWS), _MOST_ROWS)
    return WindowSize(rows, at_once, room_bytes)
