"""The gap before each kernel."""

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.model.profile_kinds import RAW
from stages.model.row_ids_and_steps import with_waits
from stages.model.tables.device import KERNELS
from stages.model.tables.raw import CHECKED_KERNELS


def wait_time(tables: Tables, options: Options, context: Context) -> Tables:
    """Measure each kernel's gap from the end of the row before it on its device."""
    return {KERNELS: KERNELS.conform(with_waits(tables[CHECKED_KERNELS]))}


WAIT_TIME = Stage(wait_time, [CHECKED_KERNELS], [KERNELS], "device", kinds=[RAW])
