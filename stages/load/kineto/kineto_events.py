"""Which events of a Kineto trace are kept, and which of their arguments."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.trace_json.event_columns import Fields
from stages.formats.trace_json.events import OP_ARGS, Events, Frames
from stages.model.host_ops import MODULE_PREFIX
from stages.sources.merged_traces import LABEL, RANK_ARGUMENT

# Categories in lower case. The short ones are those of 2021.
_OPS = ("cpu_op", "operator")
DRIVER_CALLS = ("cuda_driver", "xpu_driver", "privateuse1_driver")
_CALLS = (*DRIVER_CALLS, "cuda_runtime", "runtime", "xpu_runtime", "privateuse1_runtime")
_COPIES = ("gpu_memcpy", "gpu_memset", "memcpy", "memset")
_RANGES = ("nvtx", "mstx")
SYNC_MARKS = ("cuda_sync", "xpu_sync")
UNUSED = ("gpu_user_annotation", "trace", "overhead", "python_function")

_TASK_ARGS: Fields = {
    "device": ("device", pl.Int32),
    "stream": ("stream", pl.Int64),
    "task_id": ("correlation", pl.Int64),
    "model_id": ("graph id", pl.Int64),
    "grid": ("grid", TEXT),
    "npu_stream": ("streamId", pl.Int64),
    "npu_type": ("type", TEXT),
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
    "npu_group": ("commName", TEXT),
}
MESSAGE_COLUMNS = tuple(_MESSAGE_ARGS)

_MEMORY_ARGS: Fields = {
    "device_type": ("Device Type", pl.Int64),
    "device": ("Device Id", pl.Int32),
    "address": ("Addr", pl.Int128),  # written with or without a sign
    "size_bytes": ("Bytes", pl.Int64),
    "allocated_bytes": ("Total Allocated", pl.Int64),
    "reserved_bytes": ("Total Reserved", pl.Int64),
}

_PROFILER = "PyTorch Profiler"
"""The event of this name lasts as long as the capture."""
_SPAN = ("start_ns", "duration_ns")


def _is_collective(names: pl.Series) -> pl.Series:
    """Whether each kernel is NCCL's, by its function name alone: parameter types do not count."""
    named = names.str.replace("(anonymous namespace)", "", literal=True)
    return named.str.find(r"(?i)[nr]ccl|msccl") < named.str.find(r"[<(]|$")


def select_kineto_events(events: Events, label: str | None = None) -> Frames:
    """A chunk's ops, calls, tasks and so on. Flows are skipped: correlation ids link the same.

    With a `label`, only the events of that rank of a merged trace are kept.
    """
    if label is None:
        return _kept(events)
    if label.startswith(RANK_ARGUMENT):
        ranks = events.select("event", args={"rank": ("rank", TEXT)})["rank"]
        labels = each_distinct(ranks, lambda numbers: RANK_ARGUMENT + numbers)
    else:
        labels = each_distinct(events.select("process")["process"], lambda p: p.str.extract(LABEL))
    found = _kept(events.where(labels == label))
    unlabelled = events.where(labels.is_null(), pl.col("ph") == "X").select("cat")
    unlabelled = unlabelled.with_columns(cat=pl.lit("events of no rank", TEXT))
    return found | {"skipped": pl.concat([found["skipped"], unlabelled])}


def _kept(events: Events) -> Frames:
    phase, category, name = pl.col("ph"), pl.col("cat"), pl.col("name")
    slices = events.where(phase == "X").with_own("cat", "name")
    lowered = each_distinct(slices.rows["cat"], lambda text: text.str.to_lowercase())
    slices = slices.with_columns(cat=lowered.fill_null(""))
    is_module = (category == "python_function") & name.cat.starts_with(MODULE_PREFIX)
    is_op = category.is_in([*_OPS, "user_annotation"]) | is_module
    is_task, is_call = category.is_in(["kernel", *_COPIES]), category.is_in(_CALLS)
    if (slices.rows["cat"] == "collective_comm").any():
        # On an NPU this category is the collective on its stream. On an XPU it is a host call.
        on_stream = slices.have_argument("streamId") | slices.have_argument("stream")
        is_task |= (category == "collective_comm") & on_stream
    if (slices.rows["cat"] == "privateuse1_runtime").any():
        # torch_npu's are not calls, but the start of a flow arrow, drawn at the kernel's start.
        slices = slices.with_own("duration_ns")
        is_foot = (pl.col("duration_ns") == 0) & ~slices.have_argument("correlation")
        is_call &= ~((category == "privateuse1_runtime") & is_foot.fill_null(False))
    is_range = category.is_in(_RANGES)
    ops, tasks = slices.where(is_op), slices.where(is_task)
    is_named = each_distinct(tasks.rows["name"], _is_collective).fill_null(False)
    is_collective = ((category == "kernel") & is_named) | (category == "collective_comm")
    task_columns = ("pid", "tid", "cat", "name", *_SPAN)
    instants = events.where(phase.is_in(["i", "I"])).with_own("name")
    return {
        "ops": ops.select("thread", "cat", "name", *_SPAN, args=OP_ARGS),
        "messages": ops.where(name == "record_param_comms").select(
            "thread", *_SPAN, args=_MESSAGE_ARGS
        ),
        "calls": slices.where(is_call).select(
            "process", "thread", "cat", "name", *_SPAN, args={"task_id": _TASK_ARGS["task_id"]}
        ),
        "tasks": tasks.where(~is_collective).select(*task_columns, args=_TASK_ARGS),
        "collectives": tasks.where(is_collective).select(
            *task_columns, args={**_TASK_ARGS, **_MESSAGE_ARGS}
        ),
        "memory": instants.where(name == "[memory]")
        .select("thread", "start_ns", args=_MEMORY_ARGS)
        .with_columns(pl.col("address").cast(pl.Int64, wrap_numerical=True)),
        "ranges": slices.where(is_range).select("thread", "cat", "name", *_SPAN),
        "capture": slices.where(category == "trace", name.cat.starts_with(_PROFILER)).select(
            *_SPAN
        ),
        "skipped": slices.where(~(is_op | is_task | is_call | is_range).fill_null(False)).select(
            "cat"
        ),
    }
