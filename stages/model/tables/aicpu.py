"""What the AI CPU and the DPU report. Only `aicpu_ops` is public: the rest ends up in
`collectives`, `transfers` and `dpu_kernels`, or serves the vendor's files."""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, DataType, Table
from stages.model.tables.columns import DEVICE, KERNEL_ID, START, STEP, STREAM
from stages.model.tables.raw import PAYLOAD, private_table

_Types = dict[str, DataType]

_TASK: _Types = {"device": pl.Int32, "stream": pl.UInt16, "task": pl.UInt32}
_TIMES: _Types = {"start_ns": pl.Int64, "duration_ns": pl.Int64}
SUBTASK_DETAILS: _Types = {
    **dict.fromkeys(("name", "transport", "link", "rdma_type", "dtype", "reduce_op"), TEXT),
    **dict.fromkeys(("source", "target", "group_size"), pl.Int32),
    "size_bytes": pl.Int64,
    "notify_id": pl.UInt64,
}
_OP_TIMES = (
    START,
    Column("duration_ns", pl.Int64, "How long the op ran."),
    Column("compute_ns", pl.Int64, "The part of that in which it computed."),
    Column("copy_ns", pl.Int64, "The part in which it copied its results."),
    Column("dispatch_ns", pl.Int64, "How long the AI CPU took to dispatch it."),
    Column("total_ns", pl.Int64, "From when it was submitted until the AI CPU was done with it."),
)

AICPU_OPS = Table(
    "aicpu_ops",
    "A run of an op on the AI CPU, as the AI CPU timed it. It needs level 2 or `--aicpu`.",
    [
        DEVICE,
        KERNEL_ID,
        STEP,
        STREAM,
        Column("task_id", pl.Int64, "The task id within its stream."),
        Column("name", TEXT, "The op's name, if the op summary has it as an `AI_CPU` op."),
        *_OP_TIMES,
    ],
    made_by=("task_join",),
)


def _decoded(name: str, doc: str, /, **dtypes: DataType) -> Table:
    return private_table(name, doc, "decode", **dtypes)


def _narrowed(name: str, doc: str, /, **dtypes: DataType) -> Table:
    return replace(_decoded(name, doc, **dtypes), narrowed=True)


OP_RUNS = _decoded(
    "aicpu_op_runs",
    "A row of `aicpu_ops`, before its kernel is known.",
    **_TASK,
    end_tick=pl.Int64,
    **{column.name: column.dtype for column in _OP_TIMES},
)
QUEUE_READS = _narrowed(
    "queue_reads",
    "The AI CPU's use of a queue of input data.",
    device=pl.Int32,
    time_ns=pl.Int64,
    action=TEXT,
    source=TEXT,
    depth=pl.Int64,
)
INPUT_WAITS = _narrowed(
    "input_waits",
    "A wait of the AI CPU for input data. The times are of its own clock.",
    device=pl.Int32,
    name=TEXT,
    start_us=pl.Int64,
    end_us=pl.Int64,
    depth=pl.Int64,
)
FUSED_PHASES = _narrowed(
    "fused_phases",
    "A phase of one turn of a fused op. `stream` and `task` are its AI CPU kernel's, as logged.",
    **_TASK,
    name=TEXT,
    turn=pl.Int32,
    **_TIMES,
)
ENTRIES = _decoded(
    "aicpu_entries",
    "A sub-task that the AI CPU issued at `tick`.",
    **_TASK,
    tick=pl.Int64,
    group=pl.UInt64,
    **SUBTASK_DETAILS,
)
OP_INFOS = _decoded(
    "aicpu_op_infos",
    "The description of the collective that a kernel issued at `tick`.",
    **_TASK,
    tick=pl.Int64,
    group=pl.UInt64,
    **PAYLOAD,
)
ISSUED_FLIPS = _decoded(
    "issued_flips",
    "A flip of a work stream, when the AI CPU issued it.",
    device=pl.Int32,
    stream=pl.UInt16,
    number=pl.UInt16,
    tick=pl.Int64,
)
MAIN_STREAM_ENDS = _decoded(
    "main_stream_ends",
    "The first or the last sub-task that a kernel issued on its collective's main stream.",
    **_TASK,
    tick=pl.Int64,
    sub_stream=pl.UInt16,
    sub_task=pl.UInt32,
    is_first=pl.Boolean,
)
GROUP_STREAMS = _decoded(
    "group_streams",
    "A work stream of a group, and where its fused ops' kernels run. The device is not stated.",
    group=pl.UInt64,
    rank=pl.Int32,
    kernel_stream=pl.UInt16,
    stream=pl.UInt16,
)
AICPU_TASKS = private_table(
    "aicpu_tasks",
    "A timed task that the AI CPU issued, or a kernel that issued some. `key` is its logged task "
    "key. Only the sub-tasks of a known collective have the other columns.",
    "task_join",
    **_TASK,
    key=pl.Int64,
    collective_id=pl.Int64,
    plane=pl.Int32,
    is_master=pl.Boolean,
    **_TIMES,
    **SUBTASK_DETAILS,
)

_ON_DPU: _Types = {"dpu": pl.Int32, **_TASK, "thread": pl.UInt32, **_TIMES}
DPU_RUNS = _decoded("dpu_runs", "A timed task of a DPU.", **_ON_DPU)
DPU_TRANSFERS = _narrowed(
    "dpu_transfers",
    "A sub-task that a DPU ran for the task `kernel_task` of `device`'s AI CPU.",
    **_ON_DPU,
    kernel_task=pl.UInt32,
    group=pl.UInt64,
    plane=pl.Int32,
    **SUBTASK_DETAILS,
)
