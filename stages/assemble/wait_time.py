"""The last stage of a raw dump's kernels: the gap before each, and its kind."""

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.model.kernel_kinds import classified
from stages.model.profile_kinds import RAW
from stages.model.row_ids_and_steps import with_waits
from stages.model.tables.device import COUNTERS, KERNELS
from stages.model.tables.raw import CHECKED_KERNELS


def wait_time(tables: Tables, options: Options, context: Context) -> Tables:
    """Measure each kernel's gap from the row before it on its device, and set its kind."""
    kernels = classified(tables[CHECKED_KERNELS], lambda: tables[COUNTERS])
    listed = kernels["unlisted"].is_null()
    if listed.all():
        return {KERNELS: KERNELS.conform(with_waits(kernels))}
    waits = with_waits(kernels.filter(listed)).select("kernel_id", "wait_ns")
    kernels = kernels.drop("wait_ns").join(waits, "kernel_id", "left", maintain_order="left")
    return {KERNELS: KERNELS.conform(kernels)}


WAIT_TIME = Stage(wait_time, [CHECKED_KERNELS, COUNTERS], [KERNELS], "device", kinds=[RAW])
