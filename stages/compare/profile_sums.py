"""Sums one profile by step, into the tables of `compare_sums`."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.table import Table, Tables
from stages.algorithms.intervals import END, IS_TIMED
from stages.compare import device_sums, host_sums
from stages.compare.capture_edges import FROM_KERNELS
from stages.compare.compare_options import CompareOptions, Kind
from stages.compare.kernel_categories import op_families
from stages.compare.op_forest import call_forest
from stages.model.op_types import RECORDED_TYPE
from stages.model.tables import compare_sums as sums
from stages.model.tables.account import OWN_STEP_TIME, SEGMENTS
from stages.model.tables.analysis import BREAKDOWN, IDLE_GAPS
from stages.model.tables.communication import COLLECTIVES, GROUPS, IS_FUSED, TRANSFERS
from stages.model.tables.device import DEVICES, KERNELS, TASKS
from stages.model.tables.host import API, MEMORY, OPS, STEPS
from stages.model.tables.platform import PLATFORM, platform_of
from stages.model.tables.structure import STEP_LABELS

_CATEGORISED = (OPS,)
_TIMED = (
    OWN_STEP_TIME,
    SEGMENTS,
    sums.CAPTURE_EDGES,
    BREAKDOWN,
    IDLE_GAPS,
    sums.INFERRED_VENDOR_TIMES,
)
_NEEDS: dict[Kind, tuple[Table, ...]] = {
    "overall": (*_CATEGORISED, MEMORY),
    "waterfall": _CATEGORISED,
    "operators": (OPS, TASKS),
    "operator_pairs": (OPS, TASKS, MEMORY),
    "modules": (OPS, TASKS),
    "api": (OPS, API),
    "collectives": (COLLECTIVES,),
    "transfers": (COLLECTIVES, TRANSFERS),
    "groups": (COLLECTIVES, GROUPS),
    "memory": (OPS, MEMORY),
}
_KERNEL_COLUMNS = (
    *("device", "step", "name", "op_type", "task_type", "role", "input_shapes", "kind", "core"),
    *("start_ns", "duration_ns", "launch_ns", "op_id", "kernel_id", "type_from_name"),
)
SUMMED_COLUMNS = {
    KERNELS: _KERNEL_COLUMNS,
    SEGMENTS: ("device", "kernel_id", "step", "state"),
    TASKS: ("op_id", "name", "task_type", "role", "duration_ns"),
    TRANSFERS: ("device", "collective_id", "name", "duration_ns"),
    API: ("step", "name", "level", "duration_ns"),
}
SUMMED_ROWS = {TASKS: (pl.col("role") == "copy") & pl.col("op_id").is_not_null()}
"""What `sum_profile` reads of the large tables."""


def profile_needs(options: CompareOptions, offered: Sequence[Table]) -> list[Table]:
    timed = _TIMED if options.needs_step_time else ()
    of_kinds = (table for kind in options.kinds for table in _NEEDS.get(kind, ()))
    return [DEVICES, KERNELS, STEPS, STEP_LABELS, *timed, *of_kinds, PLATFORM]


def sum_profile(tables: Tables, options: CompareOptions, context: Context) -> Tables:
    given = {table: table.empty() for needs in _NEEDS.values() for table in needs} | dict(tables)
    everything = given[KERNELS].select(_KERNEL_COLUMNS)
    has_starts = everything.is_empty() or everything["start_ns"].count() > 0
    if has_starts:
        everything = everything.filter(IS_TIMED, pl.col("role").ne_missing("in_collective"))
    if options.needs_step_time:
        everything = device_sums.in_accounted_steps(everything, given[SEGMENTS])
    kernels = everything.filter(pl.col("role").ne_missing("collective"))
    ops, on_gpu = given[OPS], platform_of(tables) == "gpu"
    forest = call_forest(ops)
    if has_starts:
        samples = _labelled(_samples(given, everything, options, context), given)
    else:  # as from `msprof op`: its kernels can be compared, and it has no step time
        samples = _labelled(everything.select("device", "step").unique(), given)
    found: dict[Table, pl.DataFrame] = defaultdict(pl.DataFrame)

    explained = options.wants("overall", "waterfall")
    if explained:
        kernels = kernels.with_columns(family=op_families(kernels, ops, forest))
        samples = samples.with_columns(
            has_cores=on_gpu or kernels.is_empty() or _has_cores(kernels)
        )
    if explained or options.wants("kernels", "kernel_cores", "kernel_shapes"):
        found[sums.KERNEL_SUMS] = device_sums.kernel_sums(kernels, on_gpu, explained)
    collectives = device_sums.with_uncovered(given[COLLECTIVES].filter(~IS_FUSED), kernels)
    if options.wants("collectives", "groups"):
        found[sums.COLLECTIVE_SUMS] = device_sums.collective_sums(collectives, given[GROUPS])
    if options.wants("transfers"):
        found[sums.TRANSFER_SUMS] = device_sums.transfer_sums(given[TRANSFERS], collectives)
    # An op's collectives are left out: their time is mostly the wait for other ranks.
    copies = given[TASKS].filter(SUMMED_ROWS[TASKS])
    copies = copies.with_columns(name=pl.coalesce("name", "task_type"))
    work = pl.concat(rows.select("op_id", "name", "duration_ns") for rows in (kernels, copies))
    if options.wants("operators", "operator_pairs", "memory") and not ops.is_empty():
        allocations = host_sums.owned_allocations(given[MEMORY], ops, everything)
        found[sums.OP_SUMS] = host_sums.op_sums(ops, forest, work, allocations, options)
    if options.wants("modules"):
        found[sums.MODULE_SUMS] = host_sums.module_sums(ops, forest, work)
    if options.wants("api"):
        found[sums.API_SUMS] = host_sums.api_sums(ops, given[API])
    if options.wants("overall"):
        found[sums.PEAKS] = host_sums.peaks(given[MEMORY])
    found[sums.STEP_SAMPLES] = samples.with_columns(
        platform=pl.lit("gpu" if on_gpu else "npu"),
        has_starts=has_starts,
        has_kernels=not everything.is_empty(),
        has_launchers=kernels["op_id"].count() > 0 and not ops.is_empty(),
        has_types=kernels.select(RECORDED_TYPE.count()).item() > 0,
        has_shapes=kernels["input_shapes"].count() > 0,
    )
    return {table: table.conform(found[table]) for table in sums.PROFILE_SUMS}


def _has_cores(kernels: pl.DataFrame) -> bool:
    """A timeline at level 0 has one type for cube and vector cores, so a custom kernel's kind is
    not known."""
    return (
        kernels["core"].is_in(["AI_CORE", "AI_VECTOR_CORE"]).any()
        or not kernels["core"].has_nulls()
    )


def _samples(
    tables: Tables, kernels: pl.DataFrame, options: CompareOptions, context: Context
) -> pl.DataFrame:
    """One row for each step of each device; for a capture with no kernels, for each mark."""
    marks = tables[STEPS].select("step", mark_ns="duration_ns").unique("step", keep="first")
    keys = ["device", "step"]
    if options.needs_step_time:
        vendor = tables[sums.INFERRED_VENDOR_TIMES]
        if vendor.is_empty():
            vendor = device_sums.vendor_times(tables[BREAKDOWN], tables[IDLE_GAPS])
        samples = tables[OWN_STEP_TIME].select(keys)
        for more in (vendor, tables[sums.CAPTURE_EDGES]):
            samples = samples.join(more, keys, "left", nulls_equal=True)
    else:
        samples = _with_steps_between(kernels.select(keys).unique(), marks)
    samples = marks if samples.is_empty() else samples.join(marks, "step", "left")
    if samples.is_empty():
        ops = tables[OPS]
        if ops.is_empty() and options.needs_step_time:
            place, advice = "", "Give a whole profile, or its kernel CSV, trace or database."
            if context.chosen.steps or context.chosen.window:
                place, advice = " in the selection", "Select steps or a time that it has."
            raise ProfileError(
                f"{context.profile.path}: has no kernels, steps or framework ops{place}, so there "
                f"is no time to compare. {advice}"
            )
        extent = END.max() - pl.col("start_ns").min()
        samples = ops.select(step=pl.lit(None, pl.Int64), mark_ns=extent)
    if samples["step"].null_count() == samples.height:
        return samples
    context.problems.note(
        context.profile.path,
        "kernels_outside_steps",
        kernels["step"].null_count(),
        "Kernels that no step launched are left out of the comparison, which is per step.",
    )
    return samples.drop_nulls("step")


def _labelled(samples: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    step = pl.col("step")
    from_kernels = tables[STEPS].filter(FROM_KERNELS)["step"]
    return samples.join(tables[STEP_LABELS].drop("source"), "step", "left").with_columns(
        pl.col("is_partial").fill_null(False),
        lacks_lead=step.is_in(from_kernels.sort().head(1).implode()).fill_null(False),
    )


def _with_steps_between(samples: pl.DataFrame, marks: pl.DataFrame) -> pl.DataFrame:
    """Add each device's marked steps that lie between others and have no kernel, as the account
    does, so that a mean is over the same steps whichever kinds are compared."""
    step = pl.col("step")
    ranges = samples.group_by("device").agg(first=step.min(), last=step.max())
    between = ranges.join(marks, how="cross").filter(step.is_between("first", "last"))
    return pl.concat([samples, between.select(samples.columns)]).unique()
