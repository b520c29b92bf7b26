"""`aicpu.data`, which holds all that a device's AI CPU reports, and the host's `mc2_comm_info`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Table, Tables
from stages.algorithms.arrays import Array, Flags, Ints, count, nullable, places
from stages.algorithms.name_lookup import NameLookup
from stages.algorithms.text_columns import decoded
from stages.decode.clock_checks import checked_metadata
from stages.decode.decode_parts import chunked_part
from stages.decode.hccl_info import payload_columns, subtask_columns
from stages.decode.record_chunks import Chunk, ChunkRecords, Columns, RecordFamily
from stages.decode.stream_task_ids import plain_ids
from stages.formats import aicpu_records as formats
from stages.formats.cann_records import Layout
from stages.model.clocks import DeviceClock
from stages.model.dump_metadata import DeviceMetadata
from stages.model.tables import aicpu

FAMILY = RecordFamily("aicpu", formats.RECORD)
GROUP_FAMILY = RecordFamily("additional.mc2_comm_info", formats.GROUP_STREAMS, timed=False)

_WAIT_NAMES = {1: "GetNext_dequeue_wait"}
_LONGEST_US = 1 << 40
_LAST_STREAM = 0xFFFF


@dataclass(frozen=True)
class _Reader:
    """Gives a chunk's records of one type at a time."""

    records: ChunkRecords
    device: DeviceMetadata
    context: Context

    @property
    def clock(self) -> DeviceClock:
        return self.device.clock

    @property
    def is_v6(self) -> bool:
        return self.context.once(checked_metadata).chip.is_v6

    def rows(self, kind: int) -> Ints:
        return np.flatnonzero(self.records.good & (self.records.fields["type"] == kind))

    def fields(self, rows: Ints, layout: Layout) -> dict[str, Array]:
        found = self.records.fields["whole"][rows].view(layout)
        return {name: np.ascontiguousarray(found[name]) for name in layout.names or ()}

    def of_type(self, kind: int) -> dict[str, Array]:
        return self.fields(self.rows(kind), formats.LAYOUTS[kind])

    def timed(self, found: dict[str, Array], *ticks: str) -> dict[str, Array]:
        """Leave out, and report, the records in which one of these ticks is 0 or impossible."""
        times = np.column_stack([found[name] for name in ticks])
        untimed = (times == 0).any(axis=1)
        self.context.problems.note(
            self.records.chunk.pieces[0].path,
            "no_time",
            count(untimed),
            "skipped: records with no time.",
        )
        plausible = np.asarray(self.clock.plausible(times).all(axis=1))
        return self.possible(_only(found, ~untimed), plausible[~untimed])

    def possible(self, found: dict[str, Array], plausible: Flags) -> dict[str, Array]:
        path = self.records.chunk.pieces[0].path
        detail = "skipped: records whose time cannot be right."
        self.context.problems.damage(path, "bad_time", count(~plausible), detail)
        return _only(found, plausible)

    def ids(self, found: dict[str, Array], prefix: str = "") -> dict[str, Array]:
        words = {name: found[prefix + name] for name in ("stream", "task", "wide_task")}
        return {prefix + name: ids for name, ids in plain_ids(words, self.context).items()}

    def nanoseconds(self, ticks: Array) -> pl.Series:
        return pl.Series(np.rint(ticks * 1000.0 / self.clock.mhz)).cast(pl.Int64, strict=False)


def _only(found: dict[str, Array], kept: Flags) -> dict[str, Array]:
    return found if kept.all() else {name: values[kept] for name, values in found.items()}


def decode_aicpu(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    known = np.isin(records.fields["type"], [*formats.LAYOUTS, formats.TWO_SUBTASKS])
    records.skip_unknown(~known | (records.fields["level"] != formats.LEVEL))
    reader = _Reader(records, context.once(checked_metadata).devices[chunk.device], context)

    infos, flips, ends = (
        reader.timed(reader.of_type(kind), "tick")
        for kind in (formats.OP_INFO, formats.FLIP, formats.FIRST_OR_LAST)
    )
    ends = _only(ends, ends["which"] <= 1)
    waits = reader.of_type(formats.INPUT_WAIT)
    columns: dict[Table, Columns] = {
        aicpu.OP_INFOS: {**infos, **reader.ids(infos), **payload_columns(infos, context)},
        aicpu.ISSUED_FLIPS: {**flips, **reader.ids(flips)},
        aicpu.MAIN_STREAM_ENDS: {
            **ends,
            **reader.ids(ends),
            **reader.ids(ends, "sub_"),
            "is_first": ends["which"] == 0,
        },
        aicpu.OP_RUNS: _op_runs(reader),
        aicpu.QUEUE_READS: _queue_reads(reader),
        aicpu.INPUT_WAITS: {**waits, "name": NameLookup.of_enum(_WAIT_NAMES).of(waits["kind"])},
    }
    slots = [(formats.TWO_SUBTASKS, layout) for layout in formats.ENTRIES]
    slots.append((formats.ONE_SUBTASK, formats.LAYOUTS[formats.ONE_SUBTASK]))
    return {
        **{table: records.table(table, own) for table, own in columns.items()},
        aicpu.ENTRIES: pl.concat(_entries(reader, *slot) for slot in slots),
        aicpu.FUSED_PHASES: pl.concat(_phases(reader, kind) for kind in formats.PHASES),
    }


def _entries(reader: _Reader, kind: int, layout: Layout) -> pl.DataFrame:
    found = reader.fields(reader.rows(kind), layout)
    found = reader.timed(_only(found, found["group"] != 0), "tick")
    ids = reader.ids(found)
    if reader.is_v6:
        ids["stream"] = found["stream"]  # which nothing else states there
    columns: Columns = {**found, **ids, **subtask_columns(found, reader.context)}
    return reader.records.table(aicpu.ENTRIES, columns)


def _op_runs(reader: _Reader) -> Columns:
    found = reader.timed(reader.of_type(formats.OP_TIMES), "tick", "end_tick")
    found = reader.possible(found, found["end_tick"] >= found["tick"])
    found["start_ns"] = reader.clock.wall_ns(found["tick"])
    early = found["start_ns"] < reader.device.begin_ns
    detail = "skipped: tasks from before the capture began."
    reader.context.problems.note(reader.device.folder, "before_capture", count(early), detail)
    found = _only(found, ~early)

    def between(start: str, end: str) -> pl.Series:
        microseconds = pl.Series(found[end] - found[start])
        return microseconds.set(microseconds.abs() > _LONGEST_US, None) * 1000

    ticks = found["finished_tick"] - found["submitted_tick"]
    return {
        **found,
        # Unlike the other types, this one has a task id of 16 bits on V6 chips too.
        **({} if reader.is_v6 else reader.ids(found)),
        "duration_ns": reader.nanoseconds(found["end_tick"] - found["tick"]),
        "compute_ns": between("compute_start_us", "copy_start_us"),
        "copy_ns": between("copy_start_us", "copy_end_us"),
        "dispatch_ns": found["dispatch_us"].astype(np.int64) * 1000,
        "total_ns": reader.nanoseconds(ticks),
    }


def _queue_reads(reader: _Reader) -> Columns:
    found = reader.of_type(formats.QUEUE_READ)
    path, problems = reader.records.chunk.pieces[0].path, reader.context.problems

    def text(padded: Array) -> pl.Series:
        # What follows the first zero byte is uninitialised.
        distinct, rows = np.unique(padded, return_inverse=True)
        cut = pl.Series([one.partition(b"\0")[0] for one in distinct], dtype=pl.Binary)
        return decoded(cut.gather(nullable(rows)), path, problems)

    return {
        "time_ns": found["monotonic_ns"] + reader.clock.epoch_offset_ns,
        "action": text(found["action"]),
        "source": text(found["source"]),
        "depth": found["depth"],
    }


def _phases(reader: _Reader, kind: int) -> pl.DataFrame:
    found, names = reader.of_type(kind), formats.PHASES[kind]
    turn = np.repeat(np.arange(len(found["turn"])), len(names))
    phases = {
        **{name: values[turn] for name, values in reader.ids(found).items()},
        "turn": found["turn"][turn],
        "place": np.arange(len(turn)) % len(names),
        "start": found["ticks"][:, :-1].ravel(),
        "end": found["ticks"][:, 1:].ravel(),
    }
    phases = reader.timed(phases, "start", "end")
    columns: Columns = {
        **phases,
        "name": pl.Series(names).gather(phases["place"]),
        "start_ns": reader.clock.wall_ns(phases["start"]),
        "duration_ns": reader.nanoseconds(phases["end"] - phases["start"]),
    }
    return reader.records.table(aicpu.FUSED_PHASES, columns)


def decode_group_streams(chunk: Chunk, options: Options, context: Context) -> Tables:
    records = chunk.read(context)
    records.skip_bad_counts(records.fields["count"] > formats.MAX_WORK_STREAMS)
    found = records.columns("group", "rank", "kernel_stream", "count", "work_streams")
    counts = found["count"].astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    streams = found["work_streams"][rows, places(counts)]
    columns: Columns = {
        "group": found["group"][rows],
        "rank": found["rank"][rows].view(np.int32),
        "kernel_stream": np.minimum(found["kernel_stream"][rows], _LAST_STREAM),
        "stream": np.minimum(streams, _LAST_STREAM),
    }
    return {aicpu.GROUP_STREAMS: records.table(aicpu.GROUP_STREAMS, columns)}


_DECODED = (
    *(aicpu.ENTRIES, aicpu.OP_INFOS, aicpu.ISSUED_FLIPS, aicpu.MAIN_STREAM_ENDS),
    *(aicpu.OP_RUNS, aicpu.QUEUE_READS, aicpu.INPUT_WAITS, aicpu.FUSED_PHASES),
)
PARTS = (
    chunked_part(decode_aicpu, [FAMILY], *_DECODED),
    chunked_part(decode_group_streams, [GROUP_FAMILY], aicpu.GROUP_STREAMS),
)
