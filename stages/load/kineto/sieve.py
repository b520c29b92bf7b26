"""Which events of a Kineto trace are kept, and which of their arguments."""

import polars as pl

from stages.host_ops import MODULE_PREFIX
from stages.load.trace_json.events import Events, Frames, Sieve
from stages.load.trace_json.members import Fields

# Categories in lower case. The short ones are those of 2021.
_OPS = ("cpu_op", "operator")
_CALLS = ("cuda_runtime", "runtime", "cuda_driver")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_REPEATS = ("gpu_user_annotation", "trace", "overhead", "python_function")
_KNOWN = (*_OPS, *_CALLS, *_COPIES, *_REPEATS, "user_annotation", "kernel", "cuda_sync")

_OP_ARGS: Fields = {
    "sequence": ("Sequence number", pl.Int64),
    "forward_thread": ("Fwd thread id", pl.Int64),
    "input_shapes": ("Input Dims", pl.String),
    "input_dtypes": ("Input type", pl.String),
    "call_stack": ("Call stack", pl.String),
}
_TASK_ARGS: Fields = {
    "device": ("device", pl.Int32),
    "stream": ("stream", pl.Int64),
    "task_id": ("correlation", pl.Int64),
    "model_id": ("graph id", pl.Int64),
    "grid": ("grid", pl.String),
}
_MESSAGE_ARGS: Fields = {
    "call": ("Collective name", pl.String),
    "group": ("Process Group Name", pl.String),
    "description": ("Process Group Description", pl.String),
    "ranks": ("Process Group Ranks", pl.String),
    "group_size": ("Group size", pl.Int64),
    "count_in": ("In msg nelems", pl.Int64),
    "count_out": ("Out msg nelems", pl.Int64),
    "dtype": ("dtype", pl.String),
    "source": ("Src Rank", pl.Int32),
    "target": ("Dst Rank", pl.Int32),
    "sequence": ("Seq", pl.Int64),
}
MESSAGE_COLUMNS = tuple(_MESSAGE_ARGS)

_MEMORY_ARGS: Fields = {
    "device_type": ("Device Type", pl.Int64),
    "device": ("Device Id", pl.Int32),
    "address": ("Addr", pl.String),
    "size_bytes": ("Bytes", pl.Int64),
    "allocated_bytes": ("Total Allocated", pl.Int64),
    "reserved_bytes": ("Total Reserved", pl.Int64),
}

_SPAN = ("start_ns", "duration_ns")
_THREAD = pl.col("tid").alias("thread")


def _is_collective(name: pl.Expr) -> pl.Expr:
    """Only the function's own name counts: any kernel may have an NCCL type as a parameter."""
    named = name.str.replace("(anonymous namespace)", "", literal=True)
    library = named.str.find(r"(?i)[nr]ccl|msccl")
    return (library < named.str.find(r"[<(]|$")) & (pl.col("cat") == "kernel")


def _keep(events: Events) -> Frames:
    category, name = pl.col("cat"), pl.col("name")
    slices = events.where(pl.col("ph") == "X").with_columns(
        cat=category.str.to_lowercase().fill_null("")
    )
    is_module = (category == "python_function") & name.str.starts_with(MODULE_PREFIX)
    ops = slices.where(category.is_in([*_OPS, "user_annotation"]) | is_module)
    tasks = slices.where(category.is_in(["kernel", *_COPIES]))
    tasks = tasks.with_columns(is_collective=_is_collective(name).fill_null(False))
    is_collective = pl.col("is_collective")
    task_columns = ("pid", "tid", "cat", "name", *_SPAN)
    return {
        "ops": ops.select(_THREAD, "cat", "name", *_SPAN, args=_OP_ARGS),
        "messages": ops.where(name == "record_param_comms").select(
            _THREAD, *_SPAN, args=_MESSAGE_ARGS
        ),
        "calls": slices.where(category.is_in(_CALLS)).select(
            _THREAD, "cat", "name", *_SPAN, args={"task_id": _TASK_ARGS["task_id"]}
        ),
        "tasks": tasks.where(~is_collective).select(*task_columns, args=_TASK_ARGS),
        "collectives": tasks.where(is_collective).select(
            *task_columns, args={**_TASK_ARGS, **_MESSAGE_ARGS}
        ),
        "memory": events.where(name == "[memory]").select(_THREAD, "start_ns", args=_MEMORY_ARGS),
        "skipped": slices.where((category == "cuda_sync") | ~category.is_in(_KNOWN)).select("cat"),
    }


# Correlation ids say all that flows do, and are there when flows are not.
KINETO_SIEVE = Sieve(_keep, r'ph" *: *"[sftMC]"|python_function"', unless=MODULE_PREFIX)
