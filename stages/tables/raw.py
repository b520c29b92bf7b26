"""The private tables between a raw dump's bytes and its kernels."""

import polars as pl

from pipeline.table import Column, DataType, Table
from stages.tables.device import KERNELS


def _private(name: str, doc: str, made_by: str, /, **dtypes: DataType) -> Table:
    return Table(name, doc, [Column(*one) for one in dtypes.items()], [made_by], public=False)


STEP_MARKS = _private(
    "step_marks",
    "A step mark of the device. 60000 and 60001 are the start and the end of step `index`.",
    "decode",
    device=pl.Int32,
    index=pl.Int64,
    model_id=pl.Int64,
    mark=pl.Int32,
    time_ns=pl.Int64,
)

JOINED_KERNELS = _private(
    "joined_kernels", "A kernel, before its wait is known.", "task_join", **KERNELS.schema
)
