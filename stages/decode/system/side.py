"""The host or one device of a dump, as the decoders of this package see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import Problems
from stages.algorithms.arrays import Array, Ints
from stages.decode.clock_checks import checked_metadata
from stages.decode.metadata_files import MetadataFiles, whole_number
from stages.decode.read_metadata import read_metadata
from stages.decode.record_chunks import ChunkRecords, DecodeOptions, RecordFamily
from stages.decode.slices import SlicedFile
from stages.formats.cann_records import HOST_MAGIC, Layout
from stages.model.clocks import MAX_DISTANCE_S, SECOND_NS, DeviceClock, HostClock
from stages.model.dump_metadata import DumpMetadata

_LONGEST_LEAD_NS = 3600 * SECOND_NS
"""A driver may sample before the capture begins, but a time further back is a corrupt record."""
_LIMIT = 1 << 62


@dataclass(frozen=True)
class Side:
    files: Sequence[SlicedFile]
    """The files of one family, all of the host or all of one device."""
    options: DecodeOptions
    context: Context

    @property
    def device(self) -> int | None:
        return self.files[0].device

    @property
    def path(self) -> Path:
        return self.files[0].slices[0].path

    @property
    def dump(self) -> DumpMetadata:
        return self.context.once(checked_metadata)

    @cached_property
    def metadata(self) -> MetadataFiles:
        # Damage to these files was reported when the dump was opened.
        return MetadataFiles(self.path.parents[1], Problems())

    @property
    def version(self) -> str:
        return self.dump.collection_format

    def records(
        self,
        layout: Layout,
        columns: Callable[[ChunkRecords], dict[str, Array | pl.Series]] | None = None,
    ) -> pl.DataFrame:
        """A row for each good record. `columns` may skip records, and gives a value for all.

        By default the columns are the fields. A list `name` becomes `name_0`, `name_1` and so on.
        """
        parts = []
        for kind in dict.fromkeys(file.kind for file in self.files):
            magic = HOST_MAGIC if self.device is None else None
            family = RecordFamily(kind, layout, magic, in_time_order=False)
            for chunk in family.chunks(self.options, self.context, self.device):
                records = chunk.read(self.context)
                found = columns(records) if columns else _flat(records)
                parts.append(pl.DataFrame(found).filter(records.good))
        return pl.concat(parts) if parts else pl.DataFrame()

    def timed(
        self, rows: pl.DataFrame, stamp: str, wall_ns: Callable[[Ints], Ints]
    ) -> pl.DataFrame:
        """The rows inside the capture, with `device`, and with `time_ns` from their `stamp`."""
        stamps = rows[stamp].cast(pl.Int64).to_numpy()
        times = wall_ns(stamps.clip(0, _LIMIT))
        clock = self.dump.host_clock
        first = self.dump.begin_ns - SECOND_NS
        last = min(clock.ns_at(clock.last_tick), first + MAX_DISTANCE_S * SECOND_NS)
        is_blank = stamps == 0
        is_bad = ~is_blank & ((stamps < 0) | (times > last) | (times < first - _LONGEST_LEAD_NS))
        is_early = ~is_blank & ~is_bad & (times < first)
        problems = self.context.problems
        problems.note(self.path, "no_time", is_blank.sum(), "skipped: records with no time.")
        detail = "skipped: records whose time cannot be right."
        problems.damage(self.path, "bad_time", is_bad.sum(), detail)
        detail = "skipped: samples from before the capture."
        problems.note(self.path, "before_capture", is_early.sum(), detail)
        rows = rows.with_columns(time_ns=times, device=pl.lit(self.device, pl.Int32))
        return rows.filter(~(is_blank | is_bad | is_early))

    def sampled(self, layout: Layout) -> pl.DataFrame:
        """A device's records in time order. The name of their time says which clock it is."""
        rows = self.records(layout)
        if rows.is_empty():
            return rows
        if "mode" in rows:
            rows = rows.filter(pl.col("mode") != 0)
        clocks: dict[str, Callable[[Ints], Ints]] = {
            "time_us": self._from_clock_reading,
            "monotonic_ns": self.from_device_monotonic,
            "tick": self._from_device_ticks,
            "time_ns": lambda times: times,
        }
        stamp = next(name for name in clocks if name in rows)
        if rows.schema[stamp] == pl.UInt32:
            rows = rows.with_columns(_unwrapped(pl.col(stamp).cast(pl.Int64)))
        return self.timed(rows, stamp, clocks[stamp]).sort("time_ns", maintain_order=True)

    def known(self, rows: pl.DataFrame, is_known: pl.Expr) -> pl.DataFrame:
        kept = rows.filter(is_known)
        detail = "skipped: unknown kinds."
        self.context.problems.note(self.path, "unknown_records", len(rows) - len(kept), detail)
        return kept

    def count_rate(self, count: pl.Expr, *series: str) -> pl.Expr:
        """The rate of a count per period. It is unknown for a series' first row, and after a loss.

        In a sound file a long period is only a late sample, which counts all of that period.
        """
        stem = str(self.path).rpartition(".slice_")[0]
        own = (one for one in self.context.problems.listed() if one.path.startswith(stem))
        if not any(one.severity == "damage" or one.kind == "no_time" for one in own):
            return per_second(count, *series)
        period_ns = pl.col("time_ns").diff()
        is_usual = (period_ns < 1.5 * period_ns.quantile(0.5, "lower")).over(series)
        return pl.when(is_usual).then(per_second(count, *series))

    def from_host_monotonic(self, times_ns: Ints) -> Ints:
        return times_ns + self.dump.host_clock.epoch_offset_ns

    def from_device_monotonic(self, times_ns: Ints) -> Ints:
        origin = self.metadata.log("dev_start.log").get("clock_monotonic_raw", whole_number)
        return times_ns - origin + self._clock_reading_ns

    def from_host_ticks(self, ticks: Ints) -> Ints:
        """By the reading of the host's counter that a device's folder has, if it has one."""
        clock = self.dump.host_clock
        tick = self.metadata.host_log.get("cntvct", whole_number, 0)
        if tick and clock.mhz != 1000:
            clock = HostClock(clock.mhz, tick, 0, self._clock_reading_ns)
        return _wall_ns(clock, ticks)

    def _from_device_ticks(self, ticks: Ints) -> Ints:
        assert self.device is not None
        return _wall_ns(self.dump.devices[self.device].clock, ticks)

    def _from_clock_reading(self, times_us: Ints) -> Ints:
        times_ns: Ints = times_us.clip(0, _LIMIT // 2000) * 1000
        return times_ns + self._clock_reading_ns

    @property
    def _clock_reading_ns(self) -> int:
        """When the device's clocks were read. Mending the tasks' clock does not move it."""
        assert self.device is not None
        clock = self.context.once(read_metadata).devices[self.device].clock
        return clock.anchor_ns + clock.epoch_offset_ns


def per_second(amount: pl.Expr, *series: str) -> pl.Expr:
    """`amount` over the time since the previous row of its series. Null for the first."""
    period_ns = pl.col("time_ns").diff()
    period_ns = period_ns.over(series) if series else period_ns
    return pl.when(period_ns > 0).then(amount.cast(pl.Float64) * SECOND_NS / period_ns)


def growth(total: str, *series: str) -> pl.Expr:
    """What a running total gained since the previous row. Null where it fell, as at a reset."""
    gain = pl.col(total).diff().over(series) if series else pl.col(total).diff()
    return pl.when(gain >= 0).then(gain)


def _wall_ns(clock: HostClock | DeviceClock, ticks: Ints) -> Ints:
    """0 for a tick that cannot be right, whose time might not fit 64 bits."""
    is_sound = clock.plausible(ticks)
    return np.where(is_sound, clock.wall_ns(np.where(is_sound, ticks, clock.anchor_tick)), 0)


def _flat(records: ChunkRecords) -> dict[str, Array | pl.Series]:
    columns: dict[str, Array | pl.Series] = {}
    for name, values in records.fields.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            entries = values.reshape(len(values), -1).T
            columns |= {f"{name}_{place}": one for place, one in enumerate(entries)}
    return columns


def _unwrapped(time_us: pl.Expr) -> pl.Expr:
    """A 32-bit count of microseconds starts again after 71 minutes."""
    minute = 60_000_000
    wraps = (time_us < minute) & (time_us.shift(fill_value=0) > (1 << 32) - minute)
    return time_us + wraps.cum_sum().cast(pl.Int64) * (1 << 32)
