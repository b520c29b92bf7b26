"""Which events of an Ascend timeline are kept, and which of their arguments.

A lane's name may come later in the file than its events, so events are told by their own content.
"""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.trace_json.event_columns import Fields
from stages.formats.trace_json.events import OP_ARGS, Events, Frames
from stages.load.text.timeline_counters import is_counter, select_counters
from stages.model.host_ops import MODULE_PREFIX

_CONNECTION: Fields = {"connection": ("connection_id", pl.Int64)}
_TASK_ARGS: Fields = {
    **_CONNECTION,
    "task_type": ("Task Type", TEXT),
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
    "transport": ("transport type", TEXT),
    "link": ("link type", TEXT),
    "size_bytes": ("size(Byte)", pl.Int64),
}
_COLLECTIVE_ARGS: Fields = {
    **_CONNECTION,
    "model_id": ("model id", pl.Int64),
    "dtype": ("data_type", TEXT),
    "algorithm": ("alg_type", TEXT),
    "count": ("count", pl.Int64),
    "retry": ("retry", TEXT),
}
_MESSAGE_ARGS: Fields = {"event": ("event_type", TEXT), "domain": ("domain", TEXT)}
_SLICE = ("pid", "tid", "name", "start_ns", "duration_ns")
_FLOW = ("pid", "tid", "start_ns", "id")
_CALL_ARGS: Fields = {**_CONNECTION, "level": ("level", TEXT)}
_NAME_ARGS: Fields = {
    "value": ("name", TEXT),
    "labels": ("labels", TEXT),
    "sort_index": ("sort_index", pl.Int64),
}

# Not needed: an op's flow goes straight to its kernel, and Overlap Analysis follows from kernels.
_QUEUE = ("enqueue", "dequeue", "async_task_queue", "fwdbwd")
_OVERLAP = ("Free", "Computing", "Communication", "Communication(Not Overlapped)")
_LANE_NAMES = ("process_name", "process_labels", "process_sort_index", "thread_name")
_CLOCK = r"^AI Core Freq(?: Die (\d{1,4}))?$"


def select_ascend_events(events: Events, with_counters: bool = True) -> Frames:
    """A chunk's events by family. `unread` counts those with no table, `omitted` the unneeded."""
    phase, category, name = pl.col("ph"), pl.col("cat"), pl.col("name")
    timed = events.where(phase.is_in(["X", "s", "f"])).with_own("cat")
    in_queue = category.is_in(_QUEUE).fill_null(False)
    queued = len(timed.where(in_queue, phase == "X").rows)
    timed = timed.where(~in_queue)
    of_op, of_mstx = category.eq_missing("async_npu"), category.eq_missing("MsTx")
    flows = timed.where(phase != "X").select("ph", "cat", *_FLOW)
    kinds = {"flow": ~of_op & ~of_mstx, "op_flow": of_op, "mstx_flow": of_mstx}
    names = events.where(phase == "M").with_own("name").where(name.is_in(_LANE_NAMES))
    rest = events.where(~phase.is_in(["X", "s", "t", "f", "M"]).fill_null(False)).with_own("name")
    is_clock = phase.eq_missing("C") & rest.have_argument("MHz")
    is_clock &= each_distinct(rest.rows["name"], lambda text: text.str.contains(_CLOCK))
    rest = rest.with_columns(is_clock=is_clock.fill_null(False))
    clocks = rest.where(pl.col("is_clock")).with_columns(
        die=name.cast(pl.String).str.extract(_CLOCK).cast(pl.Int32)
    )
    rest = rest.with_columns(is_counter=is_counter(rest))
    unread = rest.where(~pl.col("is_clock"), ~pl.col("is_counter")).select("pid", "tid")
    return {
        **_slices(timed.where(phase == "X").with_own("name"), queued),
        **{
            f"{kind}_{side}": flows.filter(is_kind, phase == letter)[list(_FLOW)]
            for kind, is_kind in kinds.items()
            for side, letter in (("starts", "s"), ("ends", "f"))
        },
        "counters": select_counters(rest.where(pl.col("is_counter") & with_counters)),
        "frequency": clocks.select("pid", "start_ns", "die", args={"mhz": ("MHz", pl.Float64)}),
        "names": names.select("pid", "tid", "name", args=_NAME_ARGS),
        "unread": unread.group_by("pid", "tid").len(),
    }


def _slices(slices: Events, queued: int) -> Frames:
    category, name = pl.col("cat"), pl.col("name")
    is_python = category.eq_missing("python_function")
    given = len(slices.rows)
    slices = slices.where(~is_python | name.cat.starts_with(MODULE_PREFIX))
    families: dict[str, tuple[pl.Expr | pl.Series, Fields]] = {
        "ops": (category.is_in(["cpu_op", "python_function", "GC"]), OP_ARGS),
        "tasks": (slices.have_argument("Task Type"), _TASK_ARGS),
        "transfers": (slices.have_argument("transport type"), _TRANSFER_ARGS),
        "calls": (slices.have_argument("level"), _CALL_ARGS),
        "messages": (slices.have_argument("event_type"), _MESSAGE_ARGS),
        "others": (~name.is_in(_OVERLAP).fill_null(False), _COLLECTIVE_ARGS),
    }
    tests = (pl.when(test).then(number) for number, (test, _) in enumerate(families.values()))
    slices = slices.with_columns(family=pl.coalesce(tests))
    omitted = {
        "Overlap Analysis": slices.rows["family"].null_count(),
        "Python / stack frames": given - len(slices.rows),
        "Python / task queue": queued,
    }
    return {
        "omitted": pl.DataFrame({"lane": list(omitted), "len": list(omitted.values())}),
        **{
            family: slices.where(pl.col("family") == number).select(
                *_SLICE, *["cat"] * (family == "ops"), args=args
            )
            for number, (family, (_, args)) in enumerate(families.items())
        },
    }
