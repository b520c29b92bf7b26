"""A `FRAMEWORK` folder, whose records come out with their times in epoch nanoseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from stages.algorithms.arrays import Flags, Ints, count
from stages.algorithms.intervals import Intervals
from stages.decode.clock_checks import checked_metadata
from stages.decode.framework.parse_records import read_bare, read_tagged
from stages.decode.framework.record_clock import RecordClock, read_record_clock
from stages.decode.framework.record_index import RecordIndex
from stages.formats.cann_records import Layout
from stages.formats.framework_records import MEMORY_FILE, OP_MARK_FILE, OP_RANGE_FILE, Tagged
from stages.formats.row_storage import Storage
from stages.model.clocks import HostClock
from stages.model.profile_kinds import CPU_ONLY
from stages.sources.file_names import FRAMEWORK_FOLDER, part_named

_TIMES = ("start", "end", "time")
_NEVER_EMPTY = (OP_RANGE_FILE, OP_MARK_FILE, MEMORY_FILE)
"""A capture that has no such records has no such file."""


@dataclass(frozen=True)
class Skim:
    """What is read of the folder, if the config selects steps or a time window."""

    spans: Intervals
    """The time of which every record is read."""
    records: Mapping[str, RecordIndex]
    """By file name. Other files are read whole."""
    skipped_starts_ns: Ints
    """Of the ops that are not read, in order."""


@dataclass(frozen=True)
class FrameworkFolder:
    path: Path
    context: Context
    storage: Storage
    skim: Skim | None = None

    @classmethod
    def of(cls, context: Context, storage: Storage) -> "FrameworkFolder | None":
        path = part_named(context.profile, FRAMEWORK_FOLDER)
        return None if path is None else cls(path, context, storage)

    @property
    def problems(self) -> Problems:
        return self.context.problems

    @property
    def devices(self) -> list[int]:
        if self.context.profile.kind == CPU_ONLY:
            return []
        return list(self.context.once(checked_metadata).devices)

    def tagged(self, name: str, layouts: Sequence[Tagged], *texts: str) -> Spilled | None:
        path = self.path / name
        is_empty = name in _NEVER_EMPTY and path.is_file() and not path.stat().st_size
        self.problems.damage(path, "empty_file", is_empty, "The file is empty. Copy it again.")
        only = self.skim.records.get(name) if self.skim else None
        records = read_tagged(path, layouts, texts, self.problems, self.storage, only)
        return self._timed(name, records)

    def bare(self, name: str, layout: Layout) -> pl.DataFrame | None:
        records = read_bare(self.path / name, layout, self.problems)
        timed = None if records is None else self._timed(name, Spilled.held(records))
        return None if timed is None else timed.read()

    def _timed(self, name: str, records: Spilled | None) -> Spilled | None:
        if records is None or not records.height:
            return None
        times = [column for column in _TIMES if column in records]
        if not times:
            return records
        records = self._without_repeats(name, records, times[0])
        clock = self.record_clock.clock_of(records.read(times[0]).to_series().to_numpy())
        runs = self.storage.runs(records.select(*times))
        checks = [self._check_times(clock, run.read()) for run in runs]
        sound, unset = (np.concatenate(flags) for flags in zip(*checks, strict=True))
        self.problems.note(
            self.path / name, "no_time", count(unset), "Records with no time, which are left out."
        )
        self.problems.damage(
            self.path / name,
            "framework_times",
            count(~sound & ~unset),
            "Records whose times are not of this capture, which are left out. The file is "
            "damaged, from another run, or in a layout that npuflow does not know.",
        )
        records = self.storage.filtered(records, sound & ~unset)

        def on_wall_clock(ticks: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame({one.name: clock.wall_ns(one.to_numpy()) for one in ticks})

        return records.with_columns(self.storage.map(on_wall_clock, records.select(*times)))

    def _check_times(self, clock: HostClock, ticks: pl.DataFrame) -> tuple[Flags, Flags]:
        """Whether each record's times are of this capture, and whether one was never set."""
        first, last = ticks.to_series(0).to_numpy(), ticks.to_series(-1).to_numpy()
        are_held = self.record_clock.holds(clock, first) & self.record_clock.holds(clock, last)
        return are_held & (first <= last), (first == 0) | (last == 0)

    @cached_property
    def record_clock(self) -> RecordClock:
        return read_record_clock(self.context)

    def _without_repeats(self, name: str, records: Spilled, time: str) -> Spilled:
        """Drop repeated records, if the file was appended to a copy of itself."""
        # Two records in a row may be equal, within one tick. A later record never equals the first.
        times = records.read(time).to_series().to_numpy()
        is_first_time = times == times[0]
        again = np.flatnonzero(is_first_time[1:] & ~is_first_time[:-1]) + 1
        if not len(again) or not records.take(np.append(0, again)).is_duplicated()[0]:
            return records
        kept = records.read().unique(keep="first", maintain_order=True)
        repeats = records.height - kept.height
        detail = "Records that are in the file more than once. Each is read once. Copy it again."
        self.problems.damage(self.path / name, "framework_repeats", repeats, detail)
        return self.storage.keep(kept)
