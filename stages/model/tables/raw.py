"""The private tables between a raw dump's bytes and its kernels.

A `tick` is a reading of the host's or the device's counter. In a column that numpy reads, -1
stands for no context, no row or no count.
"""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, Column, DataType, Table
from stages.model.tables.columns import STEP
from stages.model.tables.device import KERNELS


def private_table(name: str, doc: str, made_by: str, /, **dtypes: DataType) -> Table:
    return Table(name, doc, [Column(*one) for one in dtypes.items()], [made_by], public=False)


def narrowed_table(name: str, doc: str, made_by: str, /, **dtypes: DataType) -> Table:
    """A private table that a sink shows, and that therefore follows the config's `select`."""
    return replace(private_table(name, doc, made_by, **dtypes), narrowed=True)


def _decoded(name: str, doc: str, /, **dtypes: DataType) -> Table:
    return private_table(name, doc, "decode", **dtypes)


def _joined(name: str, doc: str, /, **dtypes: DataType) -> Table:
    return private_table(name, doc, "task_join", **dtypes)


def _like(table: Table, name: str, made_by: str = "decode") -> Table:
    return replace(table, name=name, made_by=[made_by])


_Types = dict[str, DataType]


def _all(dtype: DataType, *names: str) -> _Types:
    return dict.fromkeys(names, dtype)


TENSOR_COLUMNS: _Types = {
    f"{side}_{what}": TEXT
    for side in ("input", "output")
    for what in ("shapes", "dtypes", "formats")
}
PMU_COUNTERS = tuple(f"counter_{place}" for place in range(10))

_WHEN: _Types = {"thread": pl.UInt32, "tick": pl.Int64}
_TASK: _Types = {"device": pl.Int32, "stream": pl.UInt16, "task": pl.UInt32}
_BLOCKS: _Types = {"block_num": pl.Int64, "mix_block_num": pl.Int64}
_OP = _all(TEXT, "name", "op_type", "task_type", "op_state") | {"hf32": pl.Boolean} | _BLOCKS
_TIMES: _Types = {"start_ns": pl.Int64, "duration_ns": pl.Int64}

_KEY: _Types = {**_TASK, "batch": pl.UInt16, "context": pl.Int32}
_ORIGIN: _Types = _all(pl.Int64, "model_id", "step", "op_id", "launch_ns")
PAYLOAD: _Types = {
    **_all(TEXT, "dtype", "algorithm"),
    "count": pl.Int64,
    **_all(pl.Boolean, "relayed", "retried"),
}
_HOST_TASK = _all(pl.Int32, "launch", "hccl_row") | _all(pl.Boolean, "is_op", "is_subtask")

# The metadata, whose columns are described in `stages.model.dump_metadata`. These tables, and those
# of captured graphs, name the device `device_id`, so that the engine never splits them by device.

_CLOCK_NUMBERS = ("anchor_tick", "anchor_ns", "epoch_offset_ns", "first_tick", "last_tick")
_METRIC_GROUP = pl.Struct({"name": pl.String, "hex_events": pl.String})
DUMP_INFO = _decoded(
    "dump_info",
    "The one row that describes the dump.",
    folder=pl.String,
    platform_version=pl.Int32,
    all_export=pl.Boolean,
    level_0=pl.Boolean,
    host_clock=pl.Struct({"mhz": pl.Float64, **dict.fromkeys(_CLOCK_NUMBERS, pl.Int64)}),
)
DEVICE_INFO = _decoded(
    "device_info",
    "A device whose metadata can be read.",
    folder=pl.String,
    **_all(pl.Int64, "device_id", "begin_ns", "cube_cores", "vector_cores"),
    **_all(pl.Float64, "tick_mhz", "rated_mhz"),
    **_all(_METRIC_GROUP, "cube_metrics", "vector_metrics"),
    **_all(pl.Boolean, "native_decoder", "attached", "has_ts_track"),
    **_all(pl.Boolean, "log_may_lack_start", "log_reaches_end"),
)
DECODE_DAMAGE = _decoded(
    "decode_damage",
    "Damage that can explain why a dump gives no kernel.",
    **_all(pl.String, "path", "kind", "detail"),
)

# The host's records.

CALL_RECORDS = _decoded(
    "call_records",
    "An API call. `exact_ns` is its duration as the vendor's statistics take it.",
    thread=pl.UInt32,
    level=TEXT,
    name=TEXT,
    **_TIMES,
    exact_ns=pl.Float64,
    type=pl.UInt32,
    item=pl.UInt64,
)
API_CALLS = replace(
    CALL_RECORDS, name="api_calls", columns=[*CALL_RECORDS.columns, STEP], narrowed=True
)
API_EVENTS = _decoded(
    "api_events",
    "The begin or the end of an API call that is recorded as two events.",
    level=pl.UInt16,
    type=pl.UInt32,
    **_WHEN,
    length=pl.UInt32,
    item=pl.UInt64,
)
SPAN_RECORDS = _decoded(
    "span_records",
    "A model, node or communication call, with its item's name and its type's.",
    level=pl.UInt16,
    **_WHEN,
    end=pl.Int64,
    item=pl.UInt64,
    name=TEXT,
    type=TEXT,
    start_ns=pl.Int64,
)
SPANS = _like(SPAN_RECORDS, "spans")
TRACK_RECORDS = _decoded(
    "track_records",
    "A task that the host sent.",
    **_TASK,
    batch=pl.UInt16,
    **_WHEN,
    runtime_type=TEXT,
    kernel=TEXT,
    block_num=pl.Int32,
    mix_block_num=pl.Int32,
    static=pl.Boolean,
)
HOST_TRACK = _like(TRACK_RECORDS, "host_track")
FLIP_RECORDS = _decoded(
    "flip_records",
    "A flip: a stream's task ids wrapped around, or it was destroyed.",
    **_TASK,
    number=pl.UInt16,
    tick=pl.Int64,
)
HOST_FLIPS = _like(FLIP_RECORDS, "host_flips")
DPU_RECORDS = _decoded(
    "dpu_records",
    "A task sent to a DPU.",
    dpu=pl.Int32,
    wide_task=pl.UInt32,
    name=TEXT,
    tick=pl.Int64,
)
NODES = _decoded("nodes", "An op's description.", **_WHEN, **_OP)
TENSOR_RECORDS = _decoded(
    "tensor_records", "Up to five tensors of an op.", **_WHEN, name=pl.UInt64, signature=pl.UInt64
)
TENSOR_WORDS = _decoded(
    "tensor_words",
    "Tensor number `place` of the records that have this signature.",
    signature=pl.UInt64,
    place=pl.Int64,
    words=pl.Array(pl.UInt32, 11),
)
CONTEXT_LISTS = _decoded(
    "context_lists",
    "A context of an op. `place` is 0 where a record's list starts.",
    **_WHEN,
    name=TEXT,
    place=pl.Int32,
    context=pl.Int32,
)
CONTEXT_RANGES = _decoded(
    "context_ranges",
    "Contexts of a collective, both ends included.",
    **_WHEN,
    first=pl.Int32,
    last=pl.Int32,
)
HCCL_OPS = _decoded("hccl_ops", "A collective's description.", **_WHEN, group=pl.UInt64, **PAYLOAD)
HCCL_TASKS = _decoded(
    "hccl_tasks", "A collective's sub-task.", **_WHEN, context=pl.Int32, group=pl.UInt64
)
HCCL_DETAILS = _decoded(
    "hccl_details",
    "More columns of `hccl_tasks`, row for row.",
    name=TEXT,
    **_all(pl.Int32, "plane", "source", "target"),
    **_all(TEXT, "transport", "link", "rdma_type"),
    size_bytes=pl.Int64,
)
HCCL_EXTRAS = _decoded(
    "hccl_extras",
    "The columns of `hccl_tasks` that only the vendor's timeline and database show, row for row.",
    dtype=TEXT,
    group_size=pl.Int32,
    notify_id=pl.UInt64,
    estimated_us=pl.Float64,
)
CAPTURED_STREAMS = _decoded(
    "captured_streams",
    "The creation of a stream for a captured graph, which stands in for `original`.",
    device_id=pl.Int32,
    stream=pl.UInt16,
    original=pl.UInt16,
    model=pl.Int64,
    tick=pl.Int64,
)
CAPTURED_OPS = _decoded(
    "captured_ops",
    "The description of a kernel of a captured graph.",
    device_id=pl.Int32,
    stream=pl.UInt16,
    task=pl.UInt32,
    model=pl.Int64,
    **_OP,
    **TENSOR_COLUMNS,
)

# The devices' records.

TASK_STARTS = _decoded(
    "task_starts", "A task's start.", **_TASK, context=pl.Int32, tick=pl.Int64, type=pl.UInt16
)
TASK_ENDS = _decoded("task_ends", "A task's end.", **_TASK, context=pl.Int32, tick=pl.Int64)
AI_CPU_STARTS = _like(TASK_STARTS, "ai_cpu_starts")
AI_CPU_ENDS = _like(TASK_ENDS, "ai_cpu_ends")
DEVICE_TASKS = _decoded(
    "device_tasks",
    "A timed task, in start order. The exact times are monotonic and not rounded.",
    **_KEY,
    device_type=TEXT,
    tick=pl.Int64,
    end_tick=pl.Int64,
    **_TIMES,
    exact_start=pl.Float64,
    exact_duration=pl.Float64,
)
DEVICE_FLIPS = _like(FLIP_RECORDS, "device_flips")
DEVICE_BLOCKS = _decoded(
    "device_blocks", "Block counts that the device chose.", **_TASK, tick=pl.Int64, **_BLOCKS
)
STEP_MARKS = _decoded(
    "step_marks",
    "A step mark of the device. 60000 and 60001 are the start and the end of step `index`.",
    device=pl.Int32,
    index=pl.Int64,
    model_id=pl.Int64,
    mark=pl.Int32,
    **_all(pl.Int64, "stream", "task_id"),
    time_ns=pl.Int64,
)
SELECTED_MARKS = replace(STEP_MARKS, name="selected_marks", narrowed=True)
"""Those of the devices in `select`, for the sinks. Steps and ranges use every device's."""
PMU_RECORDS = _decoded(
    "pmu_records",
    "The counters of a task's `main` core, or a part of its second core's. Times are ticks.",
    **_TASK,
    context=pl.Int32,
    start=pl.Int64,
    end=pl.Int64,
    **_all(pl.Boolean, "main", "mix", "vector"),
    cycles=pl.UInt64,
    **dict.fromkeys(PMU_COUNTERS, pl.UInt64),
)
CLOCK_READINGS = _decoded(
    "clock_readings",
    "A change of the core clock.",
    device=pl.Int32,
    tick=pl.Int64,
    mhz=pl.Float64,
    from_old_file=pl.Boolean,
)

# From there to kernels.

BATCHED_HOST = _like(HOST_TRACK, "batched_host", "batch_id")
BATCHED_DEVICE = _like(DEVICE_TASKS, "batched_device", "batch_id")
BATCHED_BLOCKS = private_table(
    "batched_blocks",
    "Block counts by task key.",
    "batch_id",
    device=pl.Int32,
    key=pl.Int64,
    **_BLOCKS,
)
LAUNCHES = _joined(
    "launches",
    "A row of `batched_host` with its op, whose `name` is null where nothing describes it. "
    "`collective` is a row of `host_collectives`, and so is `served`: for a kernel on the AI CPU, "
    "the collective whose call launched it.",
    **_OP,
    **TENSOR_COLUMNS,
    kernel=TEXT,
    runtime_type=TEXT,
    **_ORIGIN,
    collective=pl.Int32,
    is_master=pl.Boolean,
    served=pl.Int32,
    serves_collective=pl.Boolean,
)
HOST_TASKS = _joined(
    "host_tasks",
    "A launch in one context. It may stand for the launch's op, for a sub-task of a collective "
    "(described by `hccl_row` of `hccl_tasks`), or for neither.",
    **_KEY,
    **_HOST_TASK,
)
HOST_COLLECTIVES = _joined(
    "host_collectives",
    "The host's call of a collective, in the order of their first tasks.",
    name=TEXT,
    op_type=TEXT,
    tick=pl.Int64,
    launch=pl.Int32,
    group=pl.UInt64,
    **PAYLOAD,
)
MATCHED_TASKS = _joined(
    "matched_tasks",
    "A device task with its host task. `run` counts a graph's replays from 0. `logged_stream` is "
    "the stream in the device's own records, which is always 0 on V6 chips.",
    **DEVICE_TASKS.schema,
    **_HOST_TASK,
    logged_stream=pl.UInt16,
    run=pl.Int32,
    replayed=pl.Boolean,
)
MATCH_COUNTS = _joined(
    "match_counts", "What a device had to match.", device_tasks=pl.Int64, host_ops=pl.Int64
)
LAUNCH_DAMAGE = _like(DECODE_DAMAGE, "launch_damage", "task_join")
MATCH_DAMAGE = _like(DECODE_DAMAGE, "match_damage", "task_join")
COLLECTIVE_RUNS = _joined(
    "collective_runs",
    "A run of a collective, in start order. `collective` is its row of `host_collectives`.",
    device=pl.Int32,
    collective_id=pl.Int64,
    collective=pl.Int32,
    launch=pl.Int32,
    unlisted=pl.Boolean,
    **_all(TEXT, "name", "op_type", "group"),
    sequence=pl.Int64,
    stream=pl.Int64,
    **_ORIGIN,
    **_TIMES,
    exact_duration=pl.Float64,
    **PAYLOAD,
)
SUBTASKS = _joined(
    "subtasks",
    "A timed sub-task of a row of `collective_runs`. `row` is its row of `matched_tasks`.",
    row=pl.Int32,
    device=pl.Int32,
    collective_id=pl.Int64,
    is_master=pl.Boolean,
    hccl_row=pl.Int32,
    **_TIMES,
)
JOINED_KERNELS = _joined("joined_kernels", "A kernel, before its wait is known.", **KERNELS.schema)
CHECKED_KERNELS = _like(JOINED_KERNELS, "checked_kernels", "task_join")
OP_TASKS = _joined(
    "op_tasks",
    "A timed task with an op, in start order. One that the summary hides has no `kernel_id`.",
    device=pl.Int32,
    logged_stream=pl.UInt16,
    task=pl.UInt32,
    context=pl.Int32,
    kernel_id=pl.Int64,
    step=pl.Int64,
    task_type=TEXT,
    **_all(pl.Int64, "tick", "end_tick", "start_ns", "duration_ns"),
    exact_duration=pl.Float64,
    **_BLOCKS,
)
OP_DURATIONS = replace(
    _joined(
        "op_durations",
        "An op's task or a collective, for the statistics.",
        device=pl.Int32,
        step=pl.Int64,
        start_ns=pl.Int64,
        is_collective=pl.Boolean,
        op_type=TEXT,
        task_type=TEXT,
        exact_ns=pl.Float64,
    ),
    narrowed=True,
)
