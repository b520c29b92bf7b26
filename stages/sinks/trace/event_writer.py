"""Writes Chrome trace events, a column at a time."""

from collections.abc import Sequence
from typing import BinaryIO

import polars as pl

from stages.sinks.trace.timeline_slices import ARGUMENTS, HOST, LANE_NAMES, launches

_TRACK = ("device", "category", "lane", "track")
_BATCH_ROWS = 200_000


class EventWriter:
    """Numbers processes, tracks and arrows from 1 across all the profiles that it is given."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._processes = self._tracks = self._arrows = self.events = 0

    def add(self, slices: pl.DataFrame, counters: Sequence[pl.DataFrame], title: str) -> int:
        """Write one profile. `slices` need `track`, and times from the start of the timeline.
        `counters` have `device`, `name`, `time_ns` and `value`.

        Returns how many arrows were left out because Perfetto cannot draw one back in time.
        """
        tracks = self._numbered(slices.select(_TRACK).unique().sort(_TRACK))
        self._name(tracks, title)
        self._count(counters, tracks)
        slices = slices.join(tracks, on=_TRACK, nulls_equal=True, maintain_order="left")
        self._write(
            slices,
            ph=pl.lit("X"),
            name=pl.col("name").fill_null("unnamed"),
            cat=pl.col("category"),
            pid=pl.col("pid"),
            tid=pl.col("tid"),
            ts=_microseconds("start_ns"),
            dur=_microseconds("duration_ns"),
            args=pl.struct(ARGUMENTS),
        )
        launched = launches(slices)
        arrows = launched.filter(pl.col("from_ns") <= pl.col("start_ns"))
        arrows = arrows.with_row_index("id", self._arrows + 1)
        self._arrows += arrows.height
        arrow = {"name": pl.lit("launch"), "cat": pl.lit("launch"), "id": pl.col("id")}
        self._write(arrows, ph=pl.lit("s"), **arrow, **_place("from_pid", "from_tid", "from_ns"))
        self._write(
            arrows, ph=pl.lit("f"), bp=pl.lit("e"), **arrow, **_place("pid", "tid", "start_ns")
        )
        return launched.height - arrows.height

    def _count(self, counters: Sequence[pl.DataFrame], tracks: pl.DataFrame) -> None:
        """A counter of a device that has no slices goes to the first process, under its name."""
        processes = tracks.select("device", "pid").unique()
        device, name = pl.col("device"), pl.col("name")
        elsewhere = (
            pl.when(device == HOST).then(name).otherwise(pl.format("device {}: {}", device, name))
        )
        for rows in counters:
            self._write(
                rows.join(processes, "device", "left", maintain_order="left"),
                ph=pl.lit("C"),
                name=pl.when(pl.col("pid").is_null()).then(elsewhere).otherwise(name),
                pid=pl.col("pid").fill_null(tracks["pid"][0]),
                ts=_microseconds("time_ns"),
                args=pl.struct("value"),
            )

    def _numbered(self, tracks: pl.DataFrame) -> pl.DataFrame:
        tracks = tracks.with_row_index("tid", self._tracks + 1).with_columns(
            pid=pl.col("device").rle_id() + self._processes + 1
        )
        self._tracks += tracks.height
        self._processes += tracks["pid"].n_unique()
        return tracks

    def _name(self, tracks: pl.DataFrame, title: str) -> None:
        device, track = pl.col("device"), pl.col("track")
        part = (
            pl.when(device == HOST).then(pl.lit("host")).otherwise(pl.format("device {}", device))
        )
        process = pl.concat_str(pl.lit(title), part, separator=": ")
        lane = pl.concat_str(
            pl.col("category").cast(pl.String).replace(LANE_NAMES),
            pl.col("lane"),
            pl.when(track > 0).then(pl.format("({})", track + 1)),
            separator=" ",
            ignore_nulls=True,
        )
        processes = tracks.unique("pid", keep="first", maintain_order=True)
        for rows, kind, name, key in (
            (processes, "process", process, "pid"),
            (tracks, "thread", lane, "tid"),
        ):
            ids = {"ph": pl.lit("M"), "pid": pl.col("pid"), "tid": pl.col("tid")}
            self._write(rows, **ids, name=pl.lit(f"{kind}_name"), args=pl.struct(name=name))
            order = pl.struct(sort_index=key)
            self._write(rows, **ids, name=pl.lit(f"{kind}_sort_index"), args=order)

    def _write(self, rows: pl.DataFrame, **fields: pl.Expr) -> None:
        for batch in rows.iter_slices(_BATCH_ROWS):
            lines = batch.select(**fields).write_ndjson().encode()
            # JSON escapes quotes and line ends within text, so neither pattern can match there.
            for name in ARGUMENTS[1:] if "dur" in fields else ():
                lines = lines.replace(f',"{name}":null'.encode(), b"")
            self._file.write(b",\n" if self.events else b"\n")
            self._file.write(lines[:-1].replace(b"\n", b",\n"))
            self.events += batch.height


def _microseconds(column: str) -> pl.Expr:
    """Exact to the nanosecond for about the first 13 days (2**50 ns) of a timeline."""
    return (pl.col(column) / 1000).round(3)


def _place(pid: str, tid: str, time: str) -> dict[str, pl.Expr]:
    return {"pid": pl.col(pid), "tid": pl.col(tid), "ts": _microseconds(time)}
