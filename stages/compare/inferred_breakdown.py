"""The vendor's view of steps that were inferred, which `breakdown` does not know of."""

from dataclasses import replace

from pipeline.context import Context
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Large, Windowed, Windows
from stages.analyze.breakdown import device_breakdown, spilled_breakdown
from stages.analyze.device_kernels import KERNEL_COLUMNS
from stages.analyze.idle_gaps import EXPLAINS_GAPS, TASK_COLUMNS
from stages.compare.device_sums import vendor_times
from stages.model.tables.account import CLOCK_SKEW
from stages.model.tables.analysis import COMPUTED_BREAKDOWN, IDLE_GAPS
from stages.model.tables.compare_sums import INFERRED_VENDOR_TIMES
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS
from stages.model.tables.structure import STEP_SPANS


def inferred_breakdown(tables: Tables, options: Options, context: Context) -> Tables:
    if tables[STEP_SPANS].is_empty():
        return {INFERRED_VENDOR_TIMES: INFERRED_VENDOR_TIMES.empty()}
    # `breakdown` has already reported what is wrong with these kernels.
    return _as_vendor(device_breakdown(tables, options, replace(context, problems=Problems())))


def _in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Tables:
    if small[STEP_SPANS].is_empty():
        return {INFERRED_VENDOR_TIMES: INFERRED_VENDOR_TIMES.empty()}
    quiet = replace(windows, context=replace(windows.context, problems=Problems()))
    found = spilled_breakdown(large, small, options, quiet)
    return _as_vendor(
        {t: one.read() if isinstance(one, Spilled) else one for t, one in found.items()}
    )


def _as_vendor(found: Tables) -> Tables:
    times = vendor_times(found[COMPUTED_BREAKDOWN], found[IDLE_GAPS])
    return {INFERRED_VENDOR_TIMES: INFERRED_VENDOR_TIMES.conform(times)}


INFERRED_BREAKDOWN = Stage(
    inferred_breakdown,
    [KERNELS, TASKS, STEPS, CLOCK_SKEW, STEP_SPANS],
    [INFERRED_VENDOR_TIMES],
    "device",
    all_steps=True,
    in_outline=True,
    columns={KERNELS: KERNEL_COLUMNS, TASKS: TASK_COLUMNS},
    rows={TASKS: EXPLAINS_GAPS},
    windowed=Windowed(_in_windows, [KERNELS]),
)
