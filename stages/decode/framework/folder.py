"""A `FRAMEWORK` folder, whose records come out with their times in epoch nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from stages.arrays import Array, Flags
from stages.decode.capture import Capture, read_capture
from stages.decode.clocks import HostClock
from stages.decode.framework.layouts import Tagged
from stages.decode.framework.records import read_bare, read_tagged
from stages.decode.layouts import Layout
from stages.sources.names import FRAMEWORK_FOLDER, part_named
from stages.sources.small_json import section, worker_info

MAX_DISTANCE_S = 30 * 86_400
"""A record further than this from the start of the capture fails the layout's checks."""
_NANOSECOND_MHZ = 1000


@dataclass(frozen=True)
class Folder:
    path: Path
    context: Context

    @classmethod
    def of(cls, context: Context) -> "Folder | None":
        path = part_named(context.profile, FRAMEWORK_FOLDER)
        return None if path is None else cls(path, context)

    @property
    def problems(self) -> Problems:
        return self.context.problems

    @property
    def devices(self) -> list[int]:
        return list(self._capture.devices)

    def tagged(self, name: str, layouts: Sequence[Tagged], *texts: str) -> pl.DataFrame | None:
        return self._timed(name, read_tagged(self.path / name, layouts, texts, self.problems))

    def bare(self, name: str, layout: Layout) -> pl.DataFrame | None:
        return self._timed(name, read_bare(self.path / name, layout, self.problems))

    def _timed(self, name: str, records: pl.DataFrame | None) -> pl.DataFrame | None:
        if records is None or records.is_empty():
            return None
        times = [column for column in ("start", "end", "time") if column in records]
        if not times:
            return records
        first, last = records[times[0]].to_numpy(), records[times[-1]].to_numpy()
        clock = min(self._clocks, key=lambda one: float(np.median(self._distance_s(one, first))))
        sound = self._is_near(clock, first) & self._is_near(clock, last) & (first <= last)
        unset = (first == 0) | (last == 0)
        self.problems.note(
            self.path / name, "no_time", unset.sum(), "Records with no time, which are left out."
        )
        self.problems.damage(
            self.path / name,
            "framework_times",
            (~sound & ~unset).sum(),
            "Records whose times are not of this capture, which are left out. The file is "
            "damaged, from another run, or in a layout that npuflow does not know.",
        )
        records = records.filter(sound & ~unset)
        return records.with_columns(
            pl.Series(column, clock.wall_ns(records[column].to_numpy())) for column in times
        )

    @cached_property
    def _capture(self) -> Capture:
        return self.context.once(read_capture)

    @cached_property
    def _clocks(self) -> list[HostClock]:
        """The clock that the records were stamped with, or both if no file says which.

        Either leads to msprof's host time, so that a launch falls within the op that made it.
        """
        counter = self._capture.host_clock
        monotonic = replace(counter, mhz=_NANOSECOND_MHZ)
        info = self.context.once(worker_info)
        if "start_info" not in info:  # the worker was killed before it wrote the file
            return [counter, monotonic]
        start = section(info, "start_info")
        if not start.get("syscnt_enable"):
            return [monotonic]
        mhz, tick, time_ns = (start.get(key, 0) for key in ("freq", "start_cnt", "start_monotonic"))
        if counter.mhz == _NANOSECOND_MHZ and all(map(_is_reading, (mhz, tick, time_ns))):
            # msprof did not use the counter, so only torch_npu knows its rate.
            return [HostClock(mhz, int(tick), int(time_ns), counter.epoch_offset_ns)]
        return [counter]

    def _distance_s(self, clock: HostClock, ticks: Array) -> Array:
        """From the start of the capture. In floats, which no damaged reading overflows."""
        monotonic_ns = np.asarray(ticks, np.float64)
        if clock.mhz != _NANOSECOND_MHZ:
            monotonic_ns = (monotonic_ns - clock.anchor_tick) * 1000 / clock.mhz + clock.anchor_ns
        distance: Array = abs(monotonic_ns - (self._capture.begin_ns - clock.epoch_offset_ns))
        return distance / 1e9

    def _is_near(self, clock: HostClock, ticks: Array) -> Flags:
        return self._distance_s(clock, ticks) <= MAX_DISTANCE_S


def _is_reading(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < 1 << 62
