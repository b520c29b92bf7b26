"""The lanes that msprof writes: CANN's calls, the tasks of each stream, and the collectives."""

import polars as pl

from pipeline.table import TEXT, Tables
from pipeline.windows import Large
from stages.model.tables import aicpu
from stages.model.tables.device import DPU_KERNELS
from stages.model.tables.vendor_layout import (
    CAPTURE,
    CLOCK_COUNTERS,
    EVENT_CALLS,
    GROUP_NAMES,
    LINKED_CALLS,
    LINKED_COLLECTIVES,
    LINKED_SUBTASKS,
    LINKED_TASKS,
    OVERLAP,
    OVERLAP_LANES,
)
from stages.sinks.vendor_formatting import MISSING
from stages.sinks.vendor_layout.trace_writer import HOST, Fields, Lane, TraceWriter
from stages.sinks.vendor_layout.vendor_values import (
    CONNECTION,
    COPY,
    enum_name,
    id_or_none,
    named_collectives,
    prefixed,
    task_type,
    text_or,
    word,
)

DEVICE_TIMELINE_LARGE = (LINKED_CALLS, LINKED_TASKS, LINKED_SUBTASKS, OVERLAP)
DEVICE_TIMELINE_NEEDS = (
    *(CAPTURE, LINKED_COLLECTIVES, GROUP_NAMES, CLOCK_COUNTERS),
    *(aicpu.FUSED_PHASES, DPU_KERNELS, aicpu.DPU_TRANSFERS),
)

CANN = Lane("CANN", 7, "CPU")
DPU = Lane("CANN", 8, "DPU")
HARDWARE = Lane("Ascend Hardware", 14)
CLOCK = Lane("AI Core Freq", 15)
COMMUNICATION = Lane("Communication", 16)
OVERLAP_ANALYSIS = Lane("Overlap Analysis", 31)

STREAM_NAME = pl.format("Stream {}", "tid")
THREAD_NAME = pl.format("Thread {}", "tid")
STREAM_AND_TASK = {"Physic Stream Id": "stream", "Task Id": "task_id"}

_PREFIXES = {
    "acl": "AscendCL@",
    "runtime": "Runtime@",
    "model": "Model@",
    "node": "Node@",
    "communication": "Communication@",
}


def write_device_lanes(
    writer: TraceWriter, large: Large, tables: Tables, with_calls: bool
) -> pl.DataFrame:
    """Returns the `pid`, `tid`, `start_ns` and `op_id` of the slices that a framework op sent."""
    tasks = large[LINKED_TASKS]
    copies = pl.concat(
        one.select(CONNECTION.filter(pl.col("host_type") == COPY)).to_series()
        for one in tasks.frames("connection", "host_type")
    )
    for calls in large[LINKED_CALLS].frames():
        _calls(writer, calls, copies, with_calls)
    sent = [_tasks(writer, one) for one in tasks.frames()]
    sent.append(_collectives(writer, large, tables))
    _fused_phases(writer, tables[aicpu.FUSED_PHASES])
    _dpu(writer, tables)
    names = pl.DataFrame({"name": pl.Series(OVERLAP_LANES, dtype=TEXT)})
    for lanes in large[OVERLAP].frames():
        lanes = writer.placed(lanes, OVERLAP_ANALYSIS, "lane")
        every = lanes.select("pid").unique().join(names.with_row_index("tid"), how="cross")
        writer.threads(every, pl.col("name"))
        writer.slices(lanes.with_columns(names["name"].gather(lanes["lane"])), {})
    readings = writer.placed(tables[CLOCK_COUNTERS], CLOCK)
    writer.counters(readings, pl.lit(CLOCK.name), {"MHz": "mhz"})
    return pl.concat(sent)


def _arrows_end(writer: TraceWriter, rows: pl.DataFrame) -> pl.DataFrame:
    _arrows(writer, rows, "f")
    return rows.select("pid", "tid", "start_ns", "op_id").drop_nulls("op_id")


def _arrows(writer: TraceWriter, rows: pl.DataFrame, phase: str) -> None:
    rows = rows.select("pid", "tid", "start_ns", id=(CONNECTION * (1 << 32)).cast(pl.String))
    writer.flows(rows, phase, "HostToDevice", "HostToDevice" + pl.col("id"), pl.col("id"))


def _calls(writer: TraceWriter, calls: pl.DataFrame, copies: pl.Series, with_slices: bool) -> None:
    level = pl.col("level")
    sends = (
        (level == "node")
        | pl.col("name").is_in(EVENT_CALLS)
        | pl.col("connection").is_in(copies.implode())
    )
    senders = calls.filter(sends).with_columns(pid=writer.pid_of(CANN, pl.lit(HOST)), tid="thread")
    if with_slices:
        calls = writer.placed(calls, CANN, "thread")
        writer.threads(calls, THREAD_NAME)
        args: Fields = {
            "Thread Id": "thread",
            "Mode": "mode",
            "level": "level",
            "id": pl.when(level == "acl").then("bare_name").otherwise(word("0")),
            "item_id": "item",
            "connection_id": "connection",
        }
        for own in calls.partition_by("level"):
            names = prefixed(_PREFIXES.get(own["level"][0], "Api@"), own["name"])
            writer.slices(own.with_columns(bare_name="name", name=names), args)
    _arrows(writer, senders, "s")


def _tasks(writer: TraceWriter, tasks: pl.DataFrame) -> pl.DataFrame:
    tasks = writer.placed(tasks.filter(~pl.col("is_outer")), HARDWARE, "stream")
    writer.threads(tasks, STREAM_NAME)
    was_sent = pl.col("host_type").is_not_null()
    name = pl.coalesce("op_name", pl.when(was_sent).then(task_type()), word("UNKNOWN"))
    of_copy = pl.when(pl.col("host_type") == COPY).then("device_type")
    args = {
        "Model Id": id_or_none("model_id"),
        "Task Type": pl.coalesce("core", of_copy, task_type()),
        "Physic Stream Id": pl.col("stream"),
        "Task Id": pl.col("task_id"),
        "Batch Id": pl.col("batch_id"),
        "Subtask Id": id_or_none("context_id"),
        "connection_id": CONNECTION,
    }
    writer.slices(tasks.with_columns(name=name), args)
    return _arrows_end(writer, tasks.filter("has_flow"))


def _fused_phases(writer: TraceWriter, phases: pl.DataFrame) -> None:
    phases = writer.placed(phases, HARDWARE, "stream")
    writer.threads(phases, STREAM_NAME)
    phases = phases.with_columns(name=pl.format("{} {}", "name", "turn"), task_id="task")
    writer.slices(phases, STREAM_AND_TASK)


def _collectives(writer: TraceWriter, large: Large, tables: Tables) -> pl.DataFrame:
    """Each group has a thread for its collectives, and after it one for each of its planes."""
    runs, group = named_collectives(tables), ("device", "group_name")
    subtasks, owner = large[LINKED_SUBTASKS], ["device", "collective_id"]
    if tables[CAPTURE]["level_0"].any():
        subtasks = subtasks.between(0, 0)
    lasts = pl.concat(one.group_by(owner).max() for one in subtasks.frames(*owner, "plane"))
    planes = lasts.join(runs, owner).group_by(group).agg(pl.col("plane").max())
    width = pl.col("plane").cast(pl.Int64).fill_null(0) + 2
    firsts = (
        runs.select(group)
        .unique(maintain_order=True)
        .join(planes, group, "left", maintain_order="left")
        .select(*group, first=width.cum_sum() - width)
    )

    runs = writer.placed(runs.join(firsts, group, maintain_order="left"), COMMUNICATION, "first")
    title = pl.when(pl.col("group_name") != MISSING).then(pl.format("Group {} ", "group_name"))
    writer.threads(runs, title.fill_null("") + "Communication")
    writer.slices(
        runs,
        {
            "rank_size": id_or_none("group_size"),
            "connection_id": CONNECTION,
            "model id": id_or_none("model_id"),
            "data_type": text_or("dtype"),
            "alg_type": text_or("algorithm"),
            "count": id_or_none("count"),
            "relay": _yes_or_no("relayed"),
            "retry": _yes_or_no("retried"),
        },
    )
    for one in subtasks.frames():
        owned = one.drop_nulls("plane").join(
            runs.select(*owner, "first"), owner, maintain_order="left"
        )
        _subtasks(writer, owned)
    return _arrows_end(writer, runs)


def _subtasks(writer: TraceWriter, subtasks: pl.DataFrame) -> None:
    subtasks = writer.placed(subtasks, COMMUNICATION, pl.col("first") + pl.col("plane") + 1)
    writer.threads(subtasks, pl.format("Plane {}", "plane"))
    writer.slices(
        subtasks,
        {
            "notify_id": pl.col("notify_id").cast(pl.String),
            "duration estimated(us)": pl.col("estimated_us").fill_nan(0).fill_null(0),
            "stream id": "stream",
            "task id": "task_id",
            "context id": id_or_none("context_id"),
            "task type": "name",
            "src rank": id_or_none("source"),
            "dst rank": id_or_none("target"),
            "transport type": enum_name("transport"),
            "size(Byte)": "size_bytes",
            "data type": enum_name("dtype"),
            "link type": enum_name("link"),
            "bandwidth(GB/s)": "gb_per_s",
            "model id": id_or_none("model_id"),
        },
    )


def _yes_or_no(column: str) -> pl.Expr:
    return pl.when(column).then(word("yes")).otherwise(word("no"))


def _dpu(writer: TraceWriter, tables: Tables) -> None:
    kernels = tables[DPU_KERNELS].drop_nulls("start_ns").with_columns(text_or("name"))
    kernels = writer.placed(kernels, DPU, "stream")
    transfers = tables[aicpu.DPU_TRANSFERS].with_columns(
        npu="device", device=pl.col("dpu") & 0xFFF, task_id="task"
    )
    transfers = writer.placed(transfers, DPU, "stream")
    writer.threads(pl.concat(one.select("pid", "tid") for one in (kernels, transfers)), STREAM_NAME)
    ids = {"Thread Id": "thread", **STREAM_AND_TASK}
    writer.slices(kernels, {**ids, "Task Type": word("AI_CPU")})
    writer.slices(
        transfers,
        {
            **ids,
            "OP Type": enum_name("reduce_op"),
            "AI CPU Device Id": "npu",
            "AI CPU Task Id": "kernel_task",
            "Group Name": pl.col("group").cast(pl.String),
            "Plane Id": "plane",
            "Notify Id": pl.col("notify_id").cast(pl.String),
            "Rank Size": id_or_none("group_size"),
            "Src Rank": id_or_none("source"),
            "Dst Rank": id_or_none("target"),
            "Transport Type": enum_name("transport"),
            "Size(Byte)": "size_bytes",
            "Bandwidth(GB/s)": pl.col("size_bytes") / pl.col("duration_ns").clip(1),
            "Data Type": enum_name("dtype"),
            "Link Type": enum_name("link"),
            "Rdma Type": enum_name("rdma_type"),
        },
    )
