"""Which events of an Ascend timeline are kept, and which of their arguments.

The events that name a lane may come after the lane's own, so each is told by its content.
"""

import polars as pl

from stages.host_ops import MODULE_PREFIX
from stages.load.trace_json.events import Events, Frames, Sieve
from stages.load.trace_json.members import Fields

_CONNECTION: Fields = {"connection": ("connection_id", pl.Int64)}
_OP_ARGS: Fields = {
    "sequence": ("Sequence number", pl.Int64),
    "forward_thread": ("Fwd thread id", pl.Int64),
    "input_shapes": ("Input Dims", pl.String),
    "input_dtypes": ("Input type", pl.String),
    "call_stack": ("Call stack", pl.String),
}
_TASK_ARGS: Fields = {
    **_CONNECTION,
    "task_type": ("Task Type", pl.String),
    "model_id": ("Model Id", pl.Int64),
    "physical_stream": ("Physic Stream Id", pl.Int64),
    "stream": ("Stream Id", pl.Int64),
    "task_id": ("Task Id", pl.Int64),
    "batch_id": ("Batch Id", pl.Int64),
    "context_id": ("Subtask Id", pl.Int64),
}
_TRANSFER_ARGS: Fields = {
    "source": ("src rank", pl.Int64),
    "target": ("dst rank", pl.Int64),
    "transport": ("transport type", pl.String),
    "link": ("link type", pl.String),
    "size_bytes": ("size(Byte)", pl.Int64),
}
_COLLECTIVE_ARGS: Fields = {
    **_CONNECTION,
    "model_id": ("model id", pl.Int64),
    "dtype": ("data_type", pl.String),
    "algorithm": ("alg_type", pl.String),
    "count": ("count", pl.Int64),
    "retry": ("retry", pl.String),
}
_SLICE = ("pid", "tid", "name", "start_ns", "duration_ns")


def _keep(events: Events) -> Frames:
    phase, category, name = pl.col("ph"), pl.col("cat").fill_null(""), pl.col("name")
    args = pl.col("args").fill_null("")
    family = (
        pl.when(category.is_in(["cpu_op", "python_function", "GC"]))
        .then(pl.lit("op"))
        .when(args.str.contains('"Task Type"', literal=True))
        .then(pl.lit("task"))
        .when(args.str.contains('"transport type"', literal=True))
        .then(pl.lit("transfer"))
        .when(args.str.contains('"level"', literal=True))
        .then(pl.lit("call"))
        .otherwise(pl.lit("other"))
    )
    slices = events.where(phase == "X").with_columns(family=family)
    of = pl.col("family")
    flow = ("pid", "tid", "start_ns", pl.col("id").hash(), (category == "async_npu").alias("of_op"))
    is_name = name.is_in(["process_name", "process_labels", "process_sort_index", "thread_name"])
    names: Fields = {
        "value": ("name", pl.String),
        "labels": ("labels", pl.String),
        "sort_index": ("sort_index", pl.Int64),
    }
    return {
        "ops": slices.where(of == "op").select(*_SLICE, "cat", args=_OP_ARGS),
        "tasks": slices.where(of == "task").select(*_SLICE, args=_TASK_ARGS),
        "transfers": slices.where(of == "transfer").select(*_SLICE, args=_TRANSFER_ARGS),
        "calls": slices.where(of == "call").select(
            *_SLICE, args={**_CONNECTION, "level": ("level", pl.String)}
        ),
        "others": slices.where(of == "other").select(*_SLICE, args=_COLLECTIVE_ARGS),
        "flow_starts": events.where(phase == "s").select(*flow),
        "flow_ends": events.where(phase == "f").select(*flow),
        "frequency": events.where(phase == "C").select(
            "pid", "start_ns", args={"mhz": ("MHz", pl.Float64)}
        ),
        "names": events.where(phase == "M", is_name).select("pid", "tid", "name", args=names),
    }


# The overlap lanes are derived from the kernels, the flow from an op to its kernel spans the
# queue, and of the counters only the clock has a table.
ASCEND_SIEVE = Sieve(
    _keep,
    r'"(?:enqueue|dequeue|async_task_queue|fwdbwd|python_function'
    r'|Free|Computing|Communication(?:\(Not Overlapped\))?)"|ph" *: *"C"',
    unless=rf'cpu_op"|{MODULE_PREFIX}|AI Core Freq',
)
