"""Which events of a Kineto trace are kept, and which of their arguments."""

import polars as pl

from pipeline.table import TEXT
from stages.host_ops import MODULE_PREFIX
from stages.load.trace_json.events import OP_ARGS, Events, Frames
from stages.load.trace_json.members import Fields
from stages.texts import each_distinct

# Categories in lower case. The short ones are those of 2021.
_OPS = ("cpu_op", "operator")
_CALLS = ("cuda_runtime", "runtime", "cuda_driver")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_REPEATS = ("gpu_user_annotation", "trace", "overhead", "python_function")
_KNOWN = (*_OPS, *_CALLS, *_COPIES, *_REPEATS, "user_annotation", "kernel", "cuda_sync")

_TASK_ARGS: Fields = {
    "device": ("device", pl.Int32),
    "stream": ("stream", pl.Int64),
    "task_id": ("correlation", pl.Int64),
    "model_id": ("graph id", pl.Int64),
    "grid": ("grid", TEXT),
}
_MESSAGE_ARGS: Fields = {
    "call": ("Collective name", TEXT),
    "group": ("Process Group Name", TEXT),
    "description": ("Process Group Description", TEXT),
    "ranks": ("Process Group Ranks", TEXT),
    "group_size": ("Group size", pl.Int64),
    "count_in": ("In msg nelems", pl.Int64),
    "count_out": ("Out msg nelems", pl.Int64),
    "dtype": ("dtype", TEXT),
    "source": ("Src Rank", pl.Int32),
    "target": ("Dst Rank", pl.Int32),
    "sequence": ("Seq", pl.Int64),
}
MESSAGE_COLUMNS = tuple(_MESSAGE_ARGS)

_MEMORY_ARGS: Fields = {
    "device_type": ("Device Type", pl.Int64),
    "device": ("Device Id", pl.Int32),
    "address": ("Addr", pl.Int128),
    "size_bytes": ("Bytes", pl.Int64),
    "allocated_bytes": ("Total Allocated", pl.Int64),
    "reserved_bytes": ("Total Reserved", pl.Int64),
}

_SPAN = ("start_ns", "duration_ns")


def _is_collective(names: pl.Series) -> pl.Series:
    """Only the function's own name counts: any kernel may have an NCCL type as a parameter."""
    named = names.str.replace("(anonymous namespace)", "", literal=True)
    return named.str.find(r"(?i)[nr]ccl|msccl") < named.str.find(r"[<(]|$")


def kineto_sieve(events: Events) -> Frames:
    """No flows: correlation ids say all that they do, and are there when they are not."""
    phase, category, name = pl.col("ph"), pl.col("cat"), pl.col("name")
    slices = events.where(phase == "X").with_own("cat", "name")
    lowered = each_distinct(slices.rows["cat"], lambda text: text.str.to_lowercase())
    slices = slices.with_columns(cat=lowered.fill_null(""))
    is_module = (category == "python_function") & name.cat.starts_with(MODULE_PREFIX)
    ops = slices.where(category.is_in([*_OPS, "user_annotation"]) | is_module)
    tasks = slices.where(category.is_in(["kernel", *_COPIES]))
    is_named = each_distinct(tasks.rows["name"], _is_collective).fill_null(False)
    is_collective = (category == "kernel") & is_named
    task_columns = ("pid", "tid", "cat", "name", *_SPAN)
    instants = events.where(phase.is_in(["i", "I"])).with_own("name")
    return {
        "ops": ops.select("thread", "cat", "name", *_SPAN, args=OP_ARGS),
        "messages": ops.where(name == "record_param_comms").select(
            "thread", *_SPAN, args=_MESSAGE_ARGS
        ),
        "calls": slices.where(category.is_in(_CALLS)).select(
            "thread", "cat", "name", *_SPAN, args={"task_id": _TASK_ARGS["task_id"]}
        ),
        "tasks": tasks.where(~is_collective).select(*task_columns, args=_TASK_ARGS),
        "collectives": tasks.where(is_collective).select(
            *task_columns, args={**_TASK_ARGS, **_MESSAGE_ARGS}
        ),
        "memory": instants.where(name == "[memory]").select(
            "thread", "start_ns", args=_MEMORY_ARGS
        ),
        "skipped": slices.where((category == "cuda_sync") | ~category.is_in(_KNOWN)).select("cat"),
    }
