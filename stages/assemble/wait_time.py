"""The gap before each kernel."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.kinds import RAW
from stages.tables.device import KERNELS
from stages.tables.raw import CHECKED_KERNELS


def with_waits(kernels: pl.DataFrame) -> pl.DataFrame:
    """Add `wait_ns` to kernels that are in order of device and start."""
    start, device = pl.col("start_ns"), pl.col("device")
    gap = start - (start + pl.col("duration_ns")).shift()
    return kernels.with_columns(
        wait_ns=pl.when(device == device.shift()).then(gap.clip(lower_bound=0)).otherwise(0)
    )


def wait_time(tables: Tables, options: Options, context: Context) -> Tables:
    """Measure each kernel's gap from the end of the row before it on its device."""
    return {KERNELS: KERNELS.conform(with_waits(tables[CHECKED_KERNELS]))}


WAIT_TIME = Stage(wait_time, [CHECKED_KERNELS], [KERNELS], "device", kinds=[RAW])
