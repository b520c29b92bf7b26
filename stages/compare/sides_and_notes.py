"""Makes `compare_sides` (what was compared) and `compare_notes` (how the sides are unlike)."""

from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.context import RunContext
from pipeline.profile import Summary, common_path
from pipeline.table import Tables
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun, Runs
from stages.compare.operators import TypicalStep
from stages.compare.overall import by_launching_op, steps_are_timed
from stages.model.messages import say
from stages.model.tables import comparison

Note = tuple[str, dict[str, object]]
"""A kind of note, and the values that fill in its message."""

# Each table with the column that is null throughout if a side lacks the data.
_RECORDED = {
    comparison.COMPARE_KERNELS: "ns",
    comparison.COMPARE_OPERATORS: "ns",
    comparison.COMPARE_MODULES: "ns",
    comparison.COMPARE_MEMORY: "bytes",
    comparison.COMPARE_TRANSFERS: "ns",
}


def describe_sides(
    runs: Runs, profiles: Sequence[Summary], paired: Sequence[TypicalStep]
) -> pl.DataFrame:
    rows = []
    for index, run in enumerate(runs):
        ids = set(run.samples["profile"])
        path = common_path(profile for profile in profiles if profile.id in ids)
        devices = run.samples.select("profile", "device").drop_nulls().n_unique()
        rows.append(
            {
                "side": run.side,
                "path": path and str(path),
                "platform": "+".join(run.platforms),
                "profile_count": len(ids),
                "device_count": devices,
                "steps": run.steps,
                "paired_profile": paired[index].profile if paired else None,
                "paired_steps": paired[index].steps if paired else None,
            }
        )
    return pl.DataFrame(rows, schema=comparison.COMPARE_SIDES.schema)


def caveats(
    runs: Runs, tables: Tables, options: CompareOptions, context: RunContext
) -> pl.DataFrame:
    found = [*_notes_on_both(runs, options)]
    for run, facing in (runs, runs[::-1]):
        side = say(f"compare.side.{run.side}", context.language)
        own = _notes_on_side(run, facing, tables, context)
        found += [(kind, values | {"side": side}) for kind, values in own]
    rows = [(kind, say(f"compare.note.{kind}", context.language, **own)) for kind, own in found]
    return pl.DataFrame(rows, schema=comparison.COMPARE_NOTES.schema, orient="row")


def _notes_on_both(runs: Runs, options: CompareOptions) -> Iterator[Note]:
    base, other = runs
    if base.platforms != other.platforms:
        yield "platforms_differ", {}
    counts = [run.samples["profile"].n_unique() for run in runs]
    if counts[0] != counts[1]:
        yield "profile_counts_differ", {"base": counts[0], "other": counts[1]}
    if options.needs_step_time and not steps_are_timed(runs) and base.steps and other.steps:
        yield "span_for_step", {}
    lopsided = not by_launching_op(runs) and any(run.has("has_launchers") for run in runs)
    if options.wants("overall", "waterfall") and lopsided:
        yield "categories_by_kernel", {}


def _notes_on_side(
    run: ComparedRun, facing: ComparedRun, tables: Tables, context: RunContext
) -> Iterator[Note]:
    if failed := sum(one.side == run.side and one.status == "failed" for one in context.profiles):
        yield "failed_profiles", {"count": failed}
    if run.stepless_profiles:
        yield "stepless_profiles", {"count": run.stepless_profiles}
    if not run.steps and facing.steps:
        yield "no_steps", {}
    if run.samples["has_kernels"].any() and not run.has("has_kernels"):
        yield "partial_kernels", {}
    if not run.kernels_have("has_types") and "npu" in run.platforms:
        yield "no_op_types", {}
    if run.samples["has_kernels"].any() and run.samples["has_cores"].eq_missing(False).any():
        yield "no_cores", {}
    for table, unit in _RECORDED.items():
        if tables[table].height and not tables[table][f"{run.side}_{unit}"].count():
            what = say(f"compare.recorded.{table.name}", context.language)
            yield "not_recorded", {"what": what, "table": table.name}
