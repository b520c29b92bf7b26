"""Which events of an Ascend timeline are kept, and which of their arguments.

The events that name a lane may come after the lane's own, so each is told by its content.
"""

import polars as pl

from pipeline.table import TEXT
from stages.host_ops import MODULE_PREFIX
from stages.load.trace_json.events import OP_ARGS, Events, Frames
from stages.load.trace_json.members import Fields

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
_SLICE = ("pid", "tid", "name", "start_ns", "duration_ns")
_CALL_ARGS: Fields = {**_CONNECTION, "level": ("level", TEXT)}
_NAME_ARGS: Fields = {
    "value": ("name", TEXT),
    "labels": ("labels", TEXT),
    "sort_index": ("sort_index", pl.Int64),
}

# The flow from an op to its kernel spans the queue, and the overlap lanes follow from the kernels.
_QUEUE = ("enqueue", "dequeue", "async_task_queue", "fwdbwd")
_OVERLAP = ("Free", "Computing", "Communication", "Communication(Not Overlapped)")
_LANE_NAMES = ("process_name", "process_labels", "process_sort_index", "thread_name")


def ascend_sieve(events: Events) -> Frames:
    phase, category, name = pl.col("ph"), pl.col("cat"), pl.col("name")
    timed = events.where(phase.is_in(["X", "s", "f"])).with_own("cat")
    timed = timed.where(~category.is_in(_QUEUE).fill_null(False))
    flows = timed.where(phase != "X").with_columns(of_op=category.eq_missing("async_npu"))
    flow = ("pid", "tid", "start_ns", "id", "of_op")
    clock = events.where(phase == "C", events.have_argument("MHz")).with_own("name")
    names = events.where(phase == "M").with_own("name").where(name.is_in(_LANE_NAMES))
    return {
        **_slices(timed.where(phase == "X").with_own("name")),
        "flow_starts": flows.where(phase == "s").select(*flow),
        "flow_ends": flows.where(phase == "f").select(*flow),
        "frequency": clock.where(name == "AI Core Freq").select(
            "pid", "start_ns", args={"mhz": ("MHz", pl.Float64)}
        ),
        "names": names.select("pid", "tid", "name", args=_NAME_ARGS),
    }


def _slices(slices: Events) -> Frames:
    category, name = pl.col("cat"), pl.col("name")
    is_python = category.eq_missing("python_function")
    slices = slices.where(~is_python | name.cat.starts_with(MODULE_PREFIX))
    families: dict[str, tuple[pl.Expr | pl.Series, Fields]] = {
        "ops": (category.is_in(["cpu_op", "python_function", "GC"]), OP_ARGS),
        "tasks": (slices.have_argument("Task Type"), _TASK_ARGS),
        "transfers": (slices.have_argument("transport type"), _TRANSFER_ARGS),
        "calls": (slices.have_argument("level"), _CALL_ARGS),
        "others": (~name.is_in(_OVERLAP).fill_null(False), _COLLECTIVE_ARGS),
    }
    tests = (pl.when(test).then(number) for number, (test, _) in enumerate(families.values()))
    slices = slices.with_columns(family=pl.coalesce(tests))
    return {
        family: slices.where(pl.col("family") == number).select(
            *_SLICE, *["cat"] * (family == "ops"), args=args
        )
        for number, (family, (_, args)) in enumerate(families.items())
    }
