"""The device times of `operator_details.csv`. Unlike those of `ops`, they include copies."""

from collections.abc import Iterator

import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.arrays import find
from stages.algorithms.forest import Forest
from stages.model.tables.host import OPS
from stages.model.tables.vendor_layout import LINKED_COLLECTIVES, LINKED_TASKS, OP_DEVICE_TIMES

_DURATION = pl.col("duration_ns")
_TIMES = {"self_ns": _DURATION, "core_self_ns": _DURATION * pl.col("core").eq_missing("AI_CORE")}


def op_device_times(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    ops = small[OPS].select("op_id", "parent_id").sort("op_id")
    if ops.is_empty():
        return
    tasks = large[LINKED_TASKS].frames("op_id", "duration_ns", "core", "has_flow")
    parts = [
        *(
            one.filter("has_flow").select("op_id", **_TIMES).group_by("op_id").sum()
            for one in tasks
        ),
        small[LINKED_COLLECTIVES].select("op_id", self_ns=_DURATION),
    ]
    sums = pl.concat(parts, how="diagonal").group_by("op_id").sum()
    forest = Forest(find(ops["op_id"].to_numpy(), ops["parent_id"].fill_null(-1).to_numpy()))
    own = ops.join(sums, "op_id", "left", maintain_order="left").fill_null(0)
    totals = own.with_columns(
        total_ns=forest.with_descendants(own["self_ns"].to_numpy()),
        core_total_ns=forest.with_descendants(own["core_self_ns"].to_numpy()),
    )
    yield {OP_DEVICE_TIMES: OP_DEVICE_TIMES.conform(totals)}
