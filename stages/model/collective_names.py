"""What the name of a collective or of its group says, in HCCL's and NCCL's spellings."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.model.cann_enums import HCCL_DATA_BYTES

POINT_TO_POINT = ("send", "receive", "send_receive")

AICPU_KERNEL = "AicpuKernel"
"""Ends the name of a kernel on the AI CPU that issues a collective's sub-tasks."""
AICPU_INIT = "hcomAicpuInit"
"""The kernel that sets up a group on the AI CPU, before the group's first collective."""
SERVING_KERNELS = rf"A(?:iv|icpu)Kernel$|^{AICPU_INIT}$"
"""The names of kernels that only work for a collective, and compute nothing of the model."""

# The first match wins, so a name comes before any that it contains.
_KINDS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast|bcast": "broadcast",
    "sendrecv": "send_receive",
    "send": "send",
    "receive|recv": "receive",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}

# hcom_allReduce__586_0_1: the last digits of the group, the sequence, and since 2024 the replay.
_NUMBERS = r"[^0-9]_([0-9]{1,3})_([0-9]{1,18})(?:_[0-9]+)?$"


def group_hash(name: str) -> str:
    """The `group` column for the name that a group was made with."""
    high = low = 0
    for character in name:
        high = (29 * high + ord(character)) % 2**32
        low = (131 * low + ord(character)) % 2**32
    return str(high << 32 | low)


def group_ending(name: pl.Expr) -> pl.Expr:
    """The last digits of an HCCL collective's `group`."""
    return name.cast(pl.String).str.extract(_NUMBERS, 1)


def collective_sequence(name: pl.Expr) -> pl.Expr:
    """The `sequence` column of an HCCL collective."""
    return name.cast(pl.String).str.extract(_NUMBERS, 2).cast(pl.Int64)


def payload_bytes(count: pl.Expr, dtype: pl.Expr) -> pl.Expr:
    """The `size_bytes` column of an HCCL collective. Null for a count that cannot be one."""
    width = dtype.cast(pl.String).replace_strict(HCCL_DATA_BYTES, default=None)
    return pl.when(count.is_between(0, 1 << 56)).then(count) * width.cast(pl.Int64)


def collective_kind(name: pl.Expr) -> pl.Expr:
    """The `kind` column of `collectives`."""
    plain = name.cast(pl.String).str.to_lowercase().str.replace_all("_", "", literal=True)
    kinds = (pl.when(plain.str.contains(word)).then(pl.lit(kind)) for word, kind in _KINDS.items())
    return pl.coalesce(*kinds, pl.lit("other")).cast(TEXT)


def collective_kinds(names: pl.Series) -> pl.Series:
    """`collective_kind` of a column of repeated names."""
    return each_distinct(names, _kinds)


def _kinds(names: pl.Series) -> pl.Series:
    return names.to_frame("name").select(collective_kind(pl.col("name"))).to_series()
