"""Counter ticks to nanoseconds since the epoch.

The vendor passes monotonic time through doubles, so the last digit of a time depends on each
step that it takes. These are the same steps.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from stages.algorithms.arrays import Array, Flags, Floats, Ints

MAX_DISTANCE_S = 10 * 366 * 86_400
"""A time further than this from the start of the capture is a corrupt record."""

SECOND_NS = 1_000_000_000

_BLOCK = 1 << 15  # the many passes over one block stay in the cache
_LOW_DIGITS = 100


@dataclass(frozen=True)
class Clock:
    mhz: float
    anchor_tick: int
    anchor_ns: int
    """The host's monotonic time at `anchor_tick`."""
    epoch_offset_ns: int
    first_tick: int = field(default=0, kw_only=True)
    last_tick: int = field(default=1 << 62, kw_only=True)
    """Ticks outside these two are outside the capture."""

    def ns_at(self, tick: int) -> int:
        """The time of one tick, for checks. It takes any tick, and does not round like the
        vendor."""
        since_ns = int((tick - self.anchor_tick) * 1000 / self.mhz)
        return self.epoch_offset_ns + self.anchor_ns + since_ns

    def tick_at(self, wall_ns: int) -> int:
        tick = self.anchor_tick + int((wall_ns - self.ns_at(self.anchor_tick)) * self.mhz / 1000)
        return min(max(tick, 0), 1 << 62)

    def plausible(self, ticks: Array) -> Flags:
        """Whether each tick can be right: not after the capture, and at most ten years before
        it."""
        reach = min(int(MAX_DISTANCE_S * self.mhz * 1e6), 1 << 62)
        latest = min(self.anchor_tick + reach, self.last_tick)
        return (ticks > max(self.anchor_tick - reach, 0)) & (ticks < latest)

    def _monotonic(self, ticks: Array) -> tuple[Ints, Ints]:
        """Whole nanoseconds, and the picoseconds beyond them, which together overflow int64."""
        microseconds = (ticks - self.anchor_tick) / self.mhz
        whole = np.floor(microseconds)
        picoseconds = np.rint((microseconds - whole) * 1e6).astype(np.int64)
        nanoseconds = picoseconds // 1000
        picoseconds -= nanoseconds * 1000
        return whole.astype(np.int64) * 1000 + nanoseconds + self.anchor_ns, picoseconds


@dataclass(frozen=True)
class HostClock(Clock):
    def ns_at(self, tick: int) -> int:
        return tick + self.epoch_offset_ns if self.mhz == 1000 else super().ns_at(tick)

    def wall_ns(self, ticks: Array) -> Ints:
        ticks = ticks.astype(np.int64, copy=False)
        if self.mhz == 1000:  # a host with no counter stamps monotonic nanoseconds
            return ticks + self.epoch_offset_ns
        wall = np.empty(len(ticks), np.int64)
        for at in range(0, len(ticks), _BLOCK):
            whole, _ = self._monotonic(ticks[at : at + _BLOCK])
            np.add(whole, self.epoch_offset_ns, out=wall[at : at + _BLOCK])
        return wall


class TaskTimes(NamedTuple):
    start_ns: Ints
    duration_ns: Ints
    exact_start: Floats
    """Monotonic nanoseconds, before rounding."""
    exact_duration: Floats


@dataclass(frozen=True)
class DeviceClock(Clock):
    native_decoder: bool = True
    native_writer: bool = True

    def wall_ns(self, ticks: Array) -> Ints:
        return self.times(ticks, ticks).start_ns

    def times(self, start_ticks: Array, end_ticks: Array) -> TaskTimes:
        size = len(start_ticks)
        whole = TaskTimes(
            np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size), np.empty(size)
        )
        for at in range(0, size, _BLOCK):
            block = slice(at, at + _BLOCK)
            for column, part in zip(
                whole, self._times(start_ticks[block], end_ticks[block]), strict=True
            ):
                column[block] = part
        return whole

    def _times(self, start_ticks: Array, end_ticks: Array) -> TaskTimes:
        start = self._double(start_ticks)
        duration = self._double(end_ticks) - start
        if self.native_writer:
            first, length = np.floor(start), np.floor(duration)
            millionths = np.rint((start - first) * 1e6) + np.rint((duration - length) * 1e6)
            length += millionths >= 1e6
        else:
            first, length = np.rint(start), np.rint(duration)
        start_ns = first.astype(np.int64) + self.epoch_offset_ns
        return TaskTimes(start_ns, length.astype(np.int64), start, duration)

    def _double(self, ticks: Array) -> Floats:
        if self.native_decoder:
            return _digit_sum(*self._monotonic(ticks))
        origin, anchor = self.anchor_tick / 1e9 * 1e9, self.anchor_ns / 1e9 * 1e9
        doubles: Floats = (ticks - origin) / (self.mhz * 1e6) * 1e9 + anchor
        return doubles


def _digit_sum(nanoseconds: Ints, picoseconds: Ints) -> Floats:
    """A decimal as the vendor turns it into a double: digit by digit from the lowest, each sum
    rounded. That is not the nearest double."""
    rest = np.maximum(nanoseconds, 0) // _LOW_DIGITS
    total: Floats = _low_sums()[(nanoseconds - rest * _LOW_DIGITS).clip(0) * 1000 + picoseconds]
    place, low, high = float(_LOW_DIGITS), int(rest.min()), int(rest.max())
    # The digits that differ within a block mostly fit 32 bits, which divide faster.
    base = low // 10**9 * 10**9
    rest = (rest - base).astype(np.uint32) if high - base < 10**9 else rest
    while low != high:
        above = rest // 10
        rest -= above * 10
        total += rest * place
        rest, place, low, high = above, place * 10, low // 10, high // 10
    for digit in reversed(str(high)):  # the high digits, which all of the block shares
        total += int(digit) * place
        place *= 10
    return total


@cache
def _low_sums() -> Floats:
    numbers = np.arange(_LOW_DIGITS * 1000)
    total = np.zeros(len(numbers))
    for place in range(5):
        total += numbers // 10**place % 10 * 10.0 ** (place - 3)
    return total
