"""The `compare` stage: its first parts sum each profile, and the last compares the two runs."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from pipeline.context import Notice, RunContext
from pipeline.errors import ProfileError
from pipeline.stage import Stage
from pipeline.table import Scans, Table, Tables
from stages.compare import detail_tables, operators
from stages.compare.calls.series import CALL_COLUMNS
from stages.compare.capture_edges import SEGMENT_COLUMNS, capture_edges
from stages.compare.compare_options import CompareOptions, Kind
from stages.compare.compared_run import Runs, compared_runs
from stages.compare.inferred_breakdown import INFERRED_BREAKDOWN
from stages.compare.kernel_gate import KernelGate, reduce_compared_calls
from stages.compare.like_steps import phases_side_by_side
from stages.compare.overall import overall, peak_memory
from stages.compare.profile_sums import SUMMED_COLUMNS, SUMMED_ROWS, profile_needs, sum_profile
from stages.compare.sides_and_notes import caveats, describe_sides
from stages.compare.terminal_summary import notices
from stages.compare.waterfall import waterfall
from stages.model.messages import say
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS, STEP_TIME
from stages.model.tables.compare_sums import CAPTURE_EDGES, MODULE_SUMS, PROFILE_SUMS, TRANSFER_SUMS
from stages.model.tables.comparison import COMPARE_NOTES, COMPARISON
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from stages.model.tables.leaderboard import COMPARED_CALLS
from stages.model.tables.structure import STEP_LABELS

_DETAILS: dict[Kind, Callable[[Runs, CompareOptions], pl.DataFrame]] = {
    "kernels": detail_tables.kernels,
    "kernel_cores": lambda runs, options: detail_tables.kernels(runs, options, "task_type"),
    "kernel_shapes": lambda runs, options: detail_tables.kernels(runs, options, "input_shapes"),
    "operators": lambda runs, options: operators.by_name(runs, options, "total_ns"),
    "memory": lambda runs, options: operators.by_name(runs, options, "size_bytes", "held_ns"),
    "modules": partial(detail_tables.by_keys, MODULE_SUMS, ["phase", "path"], per_process=True),
    "api": detail_tables.api,
    "collectives": detail_tables.collectives,
    "transfers": partial(detail_tables.by_keys, TRANSFER_SUMS, ["kind", "name"], per_process=False),
    "groups": detail_tables.groups,
}


def compare_runs(scans: Scans, options: CompareOptions, context: RunContext) -> Tables:
    """Make the comparison's tables from the sums of both sides' profiles."""
    runs = compared_runs(scans, options)
    found: dict[str, pl.DataFrame] = {
        kind: compute(runs, options) for kind, compute in _DETAILS.items() if options.wants(kind)
    }
    _require_whole_steps_for_gate(runs, options, context)
    step, paired = None, []
    if options.needs_step_time:
        parts = overall(runs, options)
        step = parts.row(0, named=True)
        found["phases"] = phases_side_by_side(*(run.all_phases for run in runs))
        if options.wants("overall"):
            found |= {"overall": parts, "peak_memory": peak_memory(runs)}
        if options.wants("waterfall") and all(run.has("has_starts") for run in runs):
            found["waterfall"] = waterfall(runs, parts, options)
    if options.wants("operator_pairs"):
        paired = operators.typical_steps(runs, options)
        found["operator_pairs"] = operators.operator_pairs(paired, options)
    found["sides"] = describe_sides(runs, context, paired)
    tables = {
        table: table.conform(found.get(table.name.removeprefix("compare_"), pl.DataFrame()))
        for table in COMPARISON
    }
    tables[COMPARE_NOTES] = caveats(runs, tables, options, context)
    context.notices.extend(notices(tables, step, options, context.language))
    step_failed = options.gate == "step" and any(one.fails_gate for one in context.notices)
    gate = KernelGate.of(scans, runs, options) if options.fail_over and not step_failed else None
    if gate and options.gate == "kernels":
        context.notices.append(gate.notice(str(options.fail_over), context.language))
    elif gate and gate.fails:
        warning = say(
            "leaderboard.gate.warning", context.language, cause=gate.cause(context.language)
        )
        context.notices.append(Notice(warning))
        note = COMPARE_NOTES.conform(pl.DataFrame({"kind": "kernels_slower", "text": warning}))
        tables[COMPARE_NOTES] = pl.concat([note, tables[COMPARE_NOTES]])
    return tables


def _require_whole_steps_for_gate(runs: Runs, options: CompareOptions, context: RunContext) -> None:
    """The parts of steps in a time window add up to its length, however slow the steps are."""
    if not (options.fail_over and options.gate == "step" and context.chosen.window):
        return
    for run in runs:
        if run.has_no_whole_step or not run.steps:
            raise ProfileError(
                f"The time window holds no whole step of the {run.side} side, so there is no step "
                "time to hold against --fail-over. Widen select.time_ns, or use select.steps."
            )


def run_needs(options: CompareOptions, offered: Sequence[Table]) -> list[Table]:
    step_time = [STEP_TIME] if options.needs_step_time else []
    return [*PROFILE_SUMS, *step_time, *(COMPARED_CALLS if options.fail_over else ())]


COMPARE = (
    Stage(
        capture_edges,
        [SEGMENTS, STEPS, CLOCK_SKEW],
        [CAPTURE_EDGES],
        "device",
        options=CompareOptions,
        all_steps=True,
        in_outline=True,
        columns={SEGMENTS: SEGMENT_COLUMNS},
        doc="Compare two runs, and explain the difference in step time.",
    ),
    Stage(
        sum_profile,
        profile_needs,
        PROFILE_SUMS,
        options=CompareOptions,
        sided=True,
        columns=SUMMED_COLUMNS,
        rows=SUMMED_ROWS,
    ),
    INFERRED_BREAKDOWN,
    Stage(
        reduce_compared_calls,
        [KERNELS, STEP_LABELS],
        COMPARED_CALLS,
        "device",
        options=CompareOptions,
        columns={KERNELS: CALL_COLUMNS[KERNELS]},
    ),
    Stage(compare_runs, run_needs, COMPARISON, scope="run", options=CompareOptions),
)
