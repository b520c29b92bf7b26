"""The private tables behind the vendor's timelines, databases and communication files.

`connection` numbers the host's calls, and a task has that of the call that sent it. `global_id`
numbers the tasks that the host sent, so the replays of a graph's task share one.
"""

from dataclasses import replace

import polars as pl

from pipeline.table import TEXT, DataType, Table
from stages.model.tables import raw
from stages.model.tables.device import COUNTERS

_Types = dict[str, DataType]

_TIMES: _Types = {"start_ns": pl.Int64, "duration_ns": pl.Int64}
_OWNER: _Types = {"device": pl.Int32, "collective_id": pl.Int64, "step": pl.Int64}
_IDS = dict.fromkeys(("stream", "task_id", "context_id", "model_id", "global_id"), pl.Int64)
EVENT_CALLS = ("aclrtRecordEvent", "aclrtStreamWaitEvent")
TOTALS = ("allocated_bytes", "reserved_bytes", "active_bytes")


def _narrowed(name: str, doc: str, made_by: str = "vendor_layout", /, **dtypes: DataType) -> Table:
    return raw.narrowed_table(name, doc, made_by, **dtypes)


CAPTURE = raw.private_table(
    "capture",
    "The one row that names the process and the machine. `end_ns` is null if it was killed.",
    "vendor_layout",
    **dict.fromkeys(("pid", "begin_ns", "end_ns"), pl.Int64),
    **dict.fromkeys(("process_name", "host_uid", "host_name"), pl.String),
    level_0=pl.Boolean,
)
GROUP_NAMES = raw.private_table(
    "group_names", "The name behind a group's hash.", "vendor_layout", group=TEXT, group_name=TEXT
)
LINKED_CALLS = _narrowed(
    "linked_calls",
    "An API call. `mode` is the kind of an ACL call, and the type of any other.",
    step=pl.Int64,
    connection=pl.Int64,
    thread=pl.Int64,
    **dict.fromkeys(("level", "name", "mode", "item"), TEXT),
    **_TIMES,
)
CONNECTIONS = raw.private_table(
    "connections",
    "For each row of `launches`, the call that sent it. `sent_by_event` marks the `EVENT_CALLS`.",
    "vendor_layout",
    connection=pl.Int64,
    sent_by_event=pl.Boolean,
)
SENT_OPS = _narrowed(
    "sent_ops",
    "A task that the host sent as an op, whether or not it ran. One that `schedules` runs on the "
    "AI CPU to issue communication.",
    device=pl.Int32,
    global_id=pl.Int64,
    **dict.fromkeys(("name", "op_type", "task_type", "op_state"), TEXT),
    **dict.fromkeys(("hf32", "schedules"), pl.Boolean),
    **dict.fromkeys(("block_num", "mix_block_num"), pl.Int64),
    **raw.TENSOR_COLUMNS,
)
LINKED_TASKS = _narrowed(
    "linked_tasks",
    "A device task. `host_type` is null if the host did not send it, and `op_name` if it is no op. "
    "`is_outer` marks the record of a whole task whose contexts have records of their own. "
    "`has_flow` marks those that the timeline joins to their call.",
    device=pl.Int32,
    **dict.fromkeys(("step", "batch_id", "connection", "op_id", "kernel_id"), pl.Int64),
    **_IDS,
    **dict.fromkeys(("op_name", "core", "host_type", "device_type"), TEXT),
    **dict.fromkeys(("is_outer", "computes", "has_flow"), pl.Boolean),
    exact_duration=pl.Float64,
    **_TIMES,
)
HIDDEN_COUNTERS = replace(
    COUNTERS,
    name="hidden_counters",
    doc="The counters of a task that the op summary hides. Its `kernel_id` is below zero.",
    made_by=("vendor_layout",),
    public=False,
    narrowed=True,
    part_of=None,
)
LINKED_COLLECTIVES = _narrowed(
    "linked_collectives",
    "A run of a collective. The AI CPU issued the sub-tasks of one that `is_fused` or "
    "`is_expanded`.",
    **_OWNER,
    **dict.fromkeys(("connection", "op_id", "model_id", "group_size"), pl.Int64),
    **dict.fromkeys(("name", "op_type", "group"), TEXT),
    **dict.fromkeys(("is_fused", "is_expanded"), pl.Boolean),
    **raw.PAYLOAD,
    **_TIMES,
)
LINKED_SUBTASKS = _narrowed(
    "linked_subtasks",
    "A sub-task of a collective. The exact times are monotonic and not rounded.",
    **_OWNER,
    **_IDS,
    **dict.fromkeys(("name", "transport", "link", "rdma_type", "dtype"), TEXT),
    **dict.fromkeys(("plane", "source", "target", "group_size"), pl.Int32),
    is_master=pl.Boolean,
    size_bytes=pl.Int64,
    notify_id=pl.UInt64,
    **dict.fromkeys(("estimated_us", "exact_start", "exact_duration", "gb_per_s"), pl.Float64),
    **_TIMES,
)
LINKED_SUBTASKS = replace(LINKED_SUBTASKS, part_of=(LINKED_COLLECTIVES, "collective_id"))
OVERLAP_LANES = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")
OVERLAP = raw.private_table(
    "overlap",
    "A stretch of one of the `OVERLAP_LANES`, by its place there.",
    "vendor_layout",
    device=pl.Int32,
    lane=pl.Int32,
    **_TIMES,
)
OP_DEVICE_TIMES = raw.private_table(
    "op_device_times",
    "The summed time of all that a row of `ops` sent to a device, and of the AI Core kernels among "
    "it. A total includes the ops inside it.",
    "vendor_layout",
    **dict.fromkeys(("op_id", "self_ns", "total_ns", "core_self_ns", "core_total_ns"), pl.Int64),
)
CORE_CLOCK = _narrowed(
    "core_clock",
    "The core clock at the capture's start, at each change, and at its end.",
    "vendor_layout",
    device=pl.Int32,
    time_ns=pl.Int64,
    mhz=pl.Int64,
)
CLOCK_COUNTERS = replace(CORE_CLOCK, name="clock_counters", doc="The same, for the timeline.")

# The communication summaries. Their times are picoseconds, since a bandwidth is printed to more
# digits than a short transfer has nanoseconds.

SUMMARY_TIMES = raw.private_table(
    "summary_times",
    "A collective, with the times of its main plane.",
    "vendor_layout",
    **_OWNER,
    **dict.fromkeys(("name", "group"), pl.String),
    **dict.fromkeys(
        ("start_ns", "elapse_ps", "transit_ps", "wait_ps", "synchronization_ps"), pl.Int64
    ),
)
SUMMARY_PACKETS = raw.private_table(
    "summary_packets",
    "A collective's transfers of one size over one kind of link, on all planes.",
    "vendor_layout",
    **_OWNER,
    link=pl.String,
    **dict.fromkeys(("packet_bytes", "count", "transit_ps"), pl.Int64),
)
SUMMARY_LINKS = raw.private_table(
    "summary_links",
    "What a collective moved from one rank of its group to another.",
    "vendor_layout",
    **_OWNER,
    link=pl.String,
    **dict.fromkeys(("source", "target", "size_bytes", "transit_ps"), pl.Int64),
)

# What torch_npu recorded, beyond what the analyses use.

QUEUED_JOBS = _narrowed(
    "queued_jobs",
    "A job of the task queue. `op_thread` put it in, and `thread` took it out and launched it.",
    "framework",
    **dict.fromkeys(("step", "correlation", "thread", "op_thread"), pl.Int64),
    name=TEXT,
    **dict.fromkeys(("queued_ns", "queued_end_ns", "start_ns", "end_ns"), pl.Int64),
)
PYTHON_CALLS = _narrowed(
    "python_calls",
    "A call that the Python tracer saw, other than that of a module.",
    "framework",
    step=pl.Int64,
    thread=pl.Int64,
    name=TEXT,
    **_TIMES,
)
ALLOCATOR_RECORDS = _narrowed(
    "allocator_records",
    "A row of `memory` from torch's allocator, with its stream and the totals at its release. A "
    "block is `reusable_ns` once no stream uses it.",
    "framework",
    device=pl.Int32,
    step=pl.Int64,
    **dict.fromkeys(("kind", "component", "name"), TEXT),
    **dict.fromkeys(("time_ns", "release_ns", "reusable_ns", "size_bytes", "stream"), pl.Int64),
    **dict.fromkeys((*TOTALS, *(f"release_{total}" for total in TOTALS)), pl.Int64),
)
