"""What each side is made of, and where the two are not alike enough to take figures as they are."""

import os
from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.profile import Summary
from pipeline.table import Table, Tables
from stages.compare.operators import TypicalStep
from stages.compare.options import CompareOptions
from stages.compare.overall import by_launching_op, steps_are_timed
from stages.compare.sides import Run, Runs
from stages.tables import comparison

Note = tuple[str, str]

# The table, a column that is null throughout if a side lacks the data, and how to record it.
_RECORDED: tuple[tuple[Table, str, str], ...] = (
    (comparison.COMPARE_KERNELS, "ns", "kernels"),
    (comparison.COMPARE_OPERATORS, "ns", "framework ops with their kernels (CPU activity)"),
    (comparison.COMPARE_MODULES, "ns", "modules (with_stack or with_modules)"),
    (comparison.COMPARE_MEMORY, "bytes", "allocations (profile_memory)"),
    (comparison.COMPARE_TRANSFERS, "ns", "the tasks of collectives (NPU, level 1 or above)"),
)


def describe_sides(
    runs: Runs, profiles: Sequence[Summary], paired: Sequence[TypicalStep]
) -> pl.DataFrame:
    rows = []
    for index, run in enumerate(runs):
        ids = set(run.samples["profile"])
        paths = [profile.path for profile in profiles if profile.id in ids]
        devices = run.samples.select("profile", "device").drop_nulls().n_unique()
        rows.append(
            {
                "side": run.side,
                "path": os.path.commonpath(paths) if paths else None,
                "platform": "+".join(run.platforms),
                "profiles": len(ids),
                "devices": devices,
                "steps": run.steps,
                "paired_profile": paired[index].profile if paired else None,
                "paired_steps": paired[index].steps if paired else None,
            }
        )
    return pl.DataFrame(rows, schema=comparison.COMPARE_SIDES.schema)


def caveats(
    runs: Runs, tables: Tables, profiles: Sequence[Summary], options: CompareOptions
) -> pl.DataFrame:
    found = [*_between(runs, options)]
    for run, facing in (runs, runs[::-1]):
        found += _of_side(run, facing, tables, profiles, options)
    return pl.DataFrame(found, schema=comparison.COMPARE_NOTES.schema, orient="row")


def _between(runs: Runs, options: CompareOptions) -> Iterator[Note]:
    base, other = runs
    if base.platforms != other.platforms:
        yield (
            "platforms_differ",
            "NPU and GPU kernels share no names, so the waterfall is by category. Operators, "
            "modules and collectives do pair up.",
        )
    counts = [run.samples["profile"].n_unique() for run in runs]
    if counts[0] != counts[1]:
        yield (
            "profile_counts_differ",
            f"The base has {counts[0]:,} and the other side {counts[1]:,} profiles. Figures are "
            "means for one device, and say nothing of the whole job's throughput.",
        )
    if options.needs_step_time and not steps_are_timed(runs) and base.steps and other.steps:
        yield (
            "span_for_step",
            "A side numbers its steps but does not time them, so on both sides the step time is "
            "the span from a step's first kernel to its last.",
        )
    lopsided = not by_launching_op(runs) and any(run.has("has_launchers") for run in runs)
    if options.wants("overall", "waterfall") and lopsided:
        yield (
            "categories_by_kernel",
            "One side has no framework ops, so on both a kernel's category goes by its own "
            "type and not by the op that launched it.",
        )


def _of_side(
    run: Run, facing: Run, tables: Tables, profiles: Sequence[Summary], options: CompareOptions
) -> Iterator[Note]:
    side = f"The {run.side} side"
    if failed := sum(one.side == run.side and one.status == "failed" for one in profiles):
        yield "failed_profiles", f"{side} is compared without {failed:,} unreadable profile(s)."
    if run.stepless_profiles:
        yield (
            "stepless_profiles",
            f"{side} is compared without {run.stepless_profiles:,} profile(s) that mark no steps.",
        )
    if not run.steps and facing.steps:
        yield (
            "no_steps",
            f"{side} marks no steps, so its whole capture stands against the span of one step of "
            f"the {facing.side} side. That is fair only if it captured one step.",
        )
    if run.samples["has_kernels"].any() and not run.has("has_kernels"):
        yield (
            "partial_kernels",
            f"{side} has kernels for only some profiles. Kernel tables are means over those, and "
            "computing time is not split.",
        )
    if not run.kernels_have("has_types") and "npu" in run.platforms:
        yield (
            "no_op_types",
            f"{side} has no op types or shapes (level 0), so kernels go by name on both sides.",
        )
    if run.samples["has_kernels"].any() and run.samples["has_cores"].eq_missing(False).any():
        yield (
            "no_cores",
            f"{side} does not say which core ran a kernel, so its Vector includes any other "
            "cube kernels.",
        )
    for table, unit, what in _RECORDED:
        if tables[table].height and not tables[table][f"{run.side}_{unit}"].count():
            yield "not_recorded", f"{side} did not record {what}: blank in {table.name}."
