"""The ranges and marks that a program puts around its own phases."""

import polars as pl

from pipeline.table import TEXT, Column, DataType, Table
from stages.model.tables.columns import HOST_STEP, THREAD
from stages.model.tables.host import HOST_OPS
from stages.model.tables.raw import private_table

RANGES = Table(
    "ranges",
    "An mstx, NVTX or `record_function` range or mark, in start order. One that ran on several "
    "devices, or was replayed in a graph, has a row for each run.",
    [
        Column("range_id", pl.Int64, "Unique in the profile. The runs of one range share it."),
        HOST_STEP,
        THREAD,
        Column("name", TEXT, "The program's message."),
        Column("source", TEXT, "`mstx`, `nvtx` or `record_function`."),
        Column("domain", TEXT, "The mstx domain, such as `default` or `communication`."),
        Column("is_mark", pl.Boolean, "It is a moment, and has no length."),
        Column("start_ns", pl.Int64, "When it began on the host."),
        Column("duration_ns", pl.Int64, "How long it took on the host."),
        Column("device", pl.Int32, "The physical device; null if it has no device side."),
        Column("stream", pl.Int64, "The stream of a recorded device side."),
        Column("device_start_ns", pl.Int64, "When it began on the device."),
        Column("device_duration_ns", pl.Int64, "How long it took there, gaps included."),
        Column(
            "device_source",
            TEXT,
            "`recorded` by the device, or from the `kernels` that were launched inside it.",
        ),
        Column("kernel_count", pl.Int64, "Kernels launched inside it; null for a replayed range."),
        Column("kernel_ns", pl.Int64, "Their summed duration."),
    ],
    made_by=("ranges",),
)

_MESSAGE: dict[str, DataType] = {
    "mark_id": pl.Int64,
    **dict.fromkeys(("process", "thread", "start_ns", "duration_ns"), pl.Int64),
    **dict.fromkeys(("name", "domain", "event"), TEXT),
    **dict.fromkeys(("category", "payload_type", "message_type"), pl.Int64),
    "payload": pl.UInt64,
}
MSTX_MESSAGES = private_table(
    "mstx_messages",
    "The host's side of a range or a mark. `event` is `marker`, `marker_ex`, `push/pop` or "
    "`start/end`. The older msproftx API has a category and a payload, but no id and no domain.",
    "decode",
    **_MESSAGE,
)

MARKED_RANGES = Table(
    "marked_ranges",
    "An mstx or NVTX message with one of its runs on a device, or with none. A run whose end is "
    "lost has no duration. In start order.",
    [
        *MSTX_MESSAGES.columns,
        Column("source", TEXT),
        Column("message_id", pl.Int64, "The runs of one message share it."),
        Column("device", pl.Int32),
        *(Column(n, pl.Int64) for n in ("stream", "task_id", "device_start_ns")),
        Column("device_duration_ns", pl.Int64),
    ],
    made_by=("decode", "load"),
    public=False,
    narrowed=True,
)

_SPAN_COLUMNS = ("op_id", "thread", "name", "kind", "start_ns", "duration_ns", "sequence")
OP_SPANS = Table(
    "op_spans",
    "The rows of `host_ops`, without the columns that are costly to read.",
    [
        *(column for column in HOST_OPS.columns if column.name in _SPAN_COLUMNS),
        Column("is_user_range", pl.Boolean, "From `record_function`; null if the file cannot say."),
    ],
    made_by=("framework", "load"),
    public=False,
)
