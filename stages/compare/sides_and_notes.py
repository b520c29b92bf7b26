"""Makes `compare_sides` (what was compared) and `compare_notes` (how the sides are unlike)."""

from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.context import RunContext
from pipeline.problems import printable
from pipeline.profile import common_path
from pipeline.table import Tables
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun, Runs
from stages.compare.like_steps import phases_of
from stages.compare.operators import TypicalStep
from stages.compare.overall import by_launching_op
from stages.model.mean_step import bound_sentence, mean_steps
from stages.model.messages import say
from stages.model.messages.number_text import ranges_text, time_text
from stages.model.tables import comparison

Note = tuple[str, dict[str, object]]
"""A kind of note, and the values that fill in its message."""

_JOBS_LISTED = 5
_NOTABLE_EDGE_SHARE = 0.01
"""The captures' edges get a note if they move the difference by this much of the base's step."""

# Each table with the column that is null throughout if a side lacks the data.
_RECORDED = {
    comparison.COMPARE_KERNELS: "ns",
    comparison.COMPARE_OPERATORS: "ns",
    comparison.COMPARE_MODULES: "ns",
    comparison.COMPARE_MEMORY: "bytes",
    comparison.COMPARE_TRANSFERS: "ns",
}


def describe_sides(runs: Runs, context: RunContext, paired: Sequence[TypicalStep]) -> pl.DataFrame:
    rows = []
    for index, run in enumerate(runs):
        ids = set(run.samples["profile"])
        path = common_path(profile for profile in context.profiles if profile.id in ids)
        devices = run.samples.select("profile", "device").drop_nulls().n_unique()
        rows.append(
            {
                "side": run.side,
                "path": path and printable(path),
                "platform": "+".join(run.platforms),
                "profile_count": len(ids),
                "device_count": devices,
                "steps": run.steps,
                "paired_profile": paired[index].profile if paired else None,
                "paired_steps": paired[index].steps if paired else None,
                "bound": run.mean_step and run.mean_step["bound"],
                "bound_text": run.mean_step and bound_sentence(run.mean_step, context.language),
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
    if base.phase:
        yield "one_phase", {"phase": base.phase}
    elif (phases := [phases_of(run.samples) for run in runs])[0] != phases[1]:
        yield (
            "phases_differ",
            {run.side: ", ".join(own) or "?" for run, own in zip(runs, phases, strict=True)},
        )
    if base.by_span:
        yield "span_for_step", {}
    if options.needs_step_time:
        base_edge, other_edge = (
            int(run.samples["edge_ns"].sum()) / len(run.samples) for run in runs
        )
        step_ns = int(base.samples["step_ns"].sum()) / len(base.samples)
        if abs(other_edge - base_edge) > _NOTABLE_EDGE_SHARE * step_ns:
            longer = "other" if other_edge > base_edge else "base"
            yield f"edges_lengthen_{longer}", {"time": round(abs(other_edge - base_edge))}
    lopsided = not by_launching_op(runs) and any(run.has("has_launchers") for run in runs)
    if options.wants("overall", "waterfall") and lopsided:
        yield "categories_by_kernel", {}


def _notes_on_side(
    run: ComparedRun, facing: ComparedRun, tables: Tables, context: RunContext
) -> Iterator[Note]:
    if failed := sum(one.side == run.side and one.status == "failed" for one in context.profiles):
        yield "failed_profiles", {"count": failed}
    if run.partial_steps:
        yield "partial_steps", {"steps": ranges_text(run.partial_steps)}
    if run.has_no_whole_step:
        yield "no_whole_step", {"steps": ranges_text(run.steps)}
    if run.stepless_profiles:
        yield "stepless_profiles", {"count": run.stepless_profiles}
    if not run.has("has_starts"):
        yield "no_start_times", {}
    elif "job" in run.samples:
        yield from _notes_on_step_time(run)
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
    calls = tables[comparison.COMPARE_API].filter(pl.col("layer") != "framework")
    if calls.height and not calls[f"{run.side}_ns"].count():
        what = say("compare.recorded.compare_api", context.language)
        yield "not_recorded", {"what": what, "table": comparison.COMPARE_API.name}


def _notes_on_step_time(run: ComparedRun) -> Iterator[Note]:
    accounted = run.samples.drop_nulls("source")
    if accounted.height < run.samples.height:
        yield "host_time_for_step", {}
    jobs = mean_steps(accounted, "job")
    if jobs.height > 1:
        times = [time_text(one) for one in jobs["step_ns"].head(_JOBS_LISTED)]
        listed = ", ".join(times + ["…"] * (jobs.height > _JOBS_LISTED))
        yield "several_jobs", {"count": jobs.height, "times": listed}
