"""Writes trace events in the vendor's form: a bare JSON array, with times since the epoch."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stages.sinks.vendor_formatting import microseconds

Fields = Mapping[str, pl.Expr | str]
"""The members of a JSON object. A string is the name of a column."""

HOST = 31
"""Stands for the device in the process id of a lane of the host."""

_END = ",\n"


@dataclass(frozen=True)
class Lane:
    """A process of the timeline. There is one of each for each device that has events in it."""

    name: str
    place: int
    label: str = "NPU"


def json_object(fields: Fields) -> pl.Expr:
    members = {name: pl.col(one) if isinstance(one, str) else one for name, one in fields.items()}
    return pl.struct(member.alias(name) for name, member in members.items())


class TraceWriter:
    """Each method takes rows that have `pid` and `tid`, as `placed` gives them."""

    def __init__(self, file: BinaryIO, pid: int) -> None:
        self._file, self.pid = file, pid
        self._named: set[int] = set()
        self._threads: set[tuple[int, ...]] = set()

    def pid_of(self, lane: Lane, device: pl.Expr) -> pl.Expr:
        """The vendor packs the process id, the lane and the device into 32 bits."""
        return ((self.pid << 10 | lane.place << 5) & 0xFFFFFFFF) + device.cast(pl.Int64)

    def placed(self, rows: pl.DataFrame, lane: Lane, tid: pl.Expr | str | int = 0) -> pl.DataFrame:
        """Add `pid` and `tid`, and name the processes. Rows with no `device` are the host's."""
        device = pl.col("device") if "device" in rows else pl.lit(HOST)
        rows = rows.with_columns(
            pid=self.pid_of(lane, device.fill_null(HOST)), tid=tid, on=device
        ).cast({"tid": pl.Int64})
        for pid, number in rows.select("pid", "on").unique().sort("pid").rows():
            label = lane.label if number in (HOST, None) else f"{lane.label} {number}"
            self.process(pid, lane.name, label, lane.place)
        return rows

    def process(self, pid: int, name: str, label: str, place: int) -> None:
        if pid in self._named:
            return
        self._named.add(pid)
        row = pl.DataFrame({"pid": [pid], "tid": [0]})
        self._metadata(row, "process_name", name=pl.lit(name))
        self._metadata(row, "process_labels", labels=pl.lit(label))
        self._metadata(row, "process_sort_index", sort_index=pl.lit(place))

    def threads(self, rows: pl.DataFrame, name: pl.Expr) -> None:
        """Write the name of each thread of these rows, unless it is already written."""
        firsts = rows.filter(pl.struct("pid", "tid").is_first_distinct()).sort("pid", "tid")
        ids = firsts.select("pid", "tid").rows()
        firsts = firsts.filter(
            pl.Series([one not in self._threads for one in ids], dtype=pl.Boolean)
        )
        self._threads.update(ids)
        self._metadata(firsts, "thread_name", name=name)
        self._metadata(firsts, "thread_sort_index", sort_index=pl.col("tid"))

    def slices(self, rows: pl.DataFrame, args: Fields, cat: pl.Expr | None = None) -> None:
        """The rows also have `name`, `start_ns` and `duration_ns`."""
        fields = {
            **_event("X", pl.col("name"), "start_ns"),
            "dur": (pl.col("duration_ns") / 1000).round(3),
            **({} if cat is None else {"cat": cat}),
        }
        self.events(rows, {**fields, "args": json_object(args) if args else pl.lit({})})

    def flows(
        self, rows: pl.DataFrame, phase: str, cat: str, name: pl.Expr, flow_id: pl.Expr
    ) -> None:
        """The starts (`s`) or the ends (`f`) of arrows, at the rows' `start_ns`."""
        fields = {**_event(phase, name, "start_ns"), "cat": pl.lit(cat), "id": flow_id}
        self.events(rows, {**fields, "bp": pl.lit("e")} if phase == "f" else fields)

    def counters(self, rows: pl.DataFrame, name: pl.Expr, values: Fields) -> None:
        self.events(rows, {**_event("C", name, "time_ns"), "args": json_object(values)})

    def events(self, rows: pl.DataFrame, fields: Fields) -> None:
        """Write each row as an event, on its own line and with a comma after it."""
        if rows.height:
            lines = rows.lazy().with_columns(event=json_object(fields).struct.json_encode())
            lines.select("event").sink_csv(
                self._file, include_header=False, quote_style="never", line_terminator=_END
            )

    def _metadata(self, rows: pl.DataFrame, kind: str, /, **args: pl.Expr) -> None:
        ids: Fields = {"name": pl.lit(kind), "pid": "pid", "tid": "tid", "ph": pl.lit("M")}
        self.events(rows, {**ids, "args": json_object(args)})


def _event(phase: str, name: pl.Expr, time: str) -> dict[str, pl.Expr | str]:
    # polars writes a decimal as a JSON string, as the vendor writes these times.
    ts = microseconds(pl.col(time))
    return {"name": name, "pid": "pid", "tid": "tid", "ts": ts, "ph": pl.lit(phase)}


@contextmanager
def trace_file(path: Path, pid: int) -> Iterator[TraceWriter]:
    with path.open("wb", buffering=0) as file:
        file.write(b"[")
        yield TraceWriter(file, pid)
        if file.seek(0, os.SEEK_END) > 1:
            file.seek(-len(_END), os.SEEK_END)
        file.write(b"]\n")
