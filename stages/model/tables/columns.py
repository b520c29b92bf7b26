"""Columns that mean the same in every table."""

import polars as pl

from pipeline.table import Column

DEVICE = Column("device", pl.Int32, "The physical device; 0 where the files name none.")
STEP = Column("step", pl.Int64, "The step that launched it; by its start if no launch is known.")
HOST_STEP = Column("step", pl.Int64, "The step that it starts in.")
STREAM = Column("stream", pl.Int64, "The stream.")
THREAD = Column("thread", pl.Int64, "The host thread.")
START = Column("start_ns", pl.Int64, "When it began.")
DURATION = Column("duration_ns", pl.Int64, "How long it took.")
LAUNCH = Column("launch_ns", pl.Int64, "When the host call that launched it began.")
OP_ID = Column("op_id", pl.Int64, "The innermost row of `ops` that launched it.")
KERNEL_ID = Column("kernel_id", pl.Int64, "With `device`, its row of `kernels`.")
COLLECTIVE_ID = Column("collective_id", pl.Int64, "With `device`, its row of `collectives`.")
