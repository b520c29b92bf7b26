"""Tells the ranges of `record_function` from the framework's own ops."""

import polars as pl

from stages.algorithms.intervals import END
from stages.algorithms.text_columns import each_distinct
from stages.formats.framework_records import ALLOCATOR_RANGES

_OPERATOR = r"^\w+::\w+(\.\w+)?$"
_FRAMEWORKS_OWN = (
    rf"{_OPERATOR}|^(autograd|torch[\w.]*)::|Backward\d*$|^(acl|Hccl|npu_|Enqueue|Dequeue)"
    rf"|^(create|record|wait|reset|destroy)_event$"
    rf"|^(contiguous_|format_contiguous|record_param_comms$|detach$|{'|'.join(ALLOCATOR_RANGES)})"
)


def user_ranges(ops: pl.DataFrame) -> pl.DataFrame:
    """The rows of `op_spans` that the program opened itself.

    Most exports do not say which they are. There, a range is the program's if it is not named as
    the framework names its ops, has no number of autograd, and does not lie inside an operator,
    as the range around a call of CANN does.
    """
    stated, kind = pl.col("is_user_range"), pl.col("kind")
    is_stated = stated | (kind == "step")
    if ops["is_user_range"].count():
        return ops.filter(is_stated)
    is_own = each_distinct(ops["name"], lambda name: name.str.contains(_FRAMEWORKS_OWN))
    unknown = ops.filter(~is_own, kind == "op", pl.col("sequence").is_null())
    if len(unknown):
        is_operator = each_distinct(ops["name"], lambda name: name.str.contains(_OPERATOR))
        operators = ops.select("thread", "op_id", "start_ns", "duration_ns").filter(is_operator)
        open_until = operators.select("thread", "op_id", until_ns=END.cum_max().over("thread"))
        unknown = unknown.join_asof(open_until, on="op_id", by="thread", check_sortedness=False)
        unknown = unknown.filter((pl.col("until_ns") < END).fill_null(True)).drop("until_ns")
    return pl.concat([ops.filter(is_stated), unknown])
