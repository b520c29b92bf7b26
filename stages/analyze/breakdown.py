"""Splits each step of each device into computing, communication and free time."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from stages.algorithms.arrays import Ints
from stages.algorithms.intervals import IS_TIMED, Intervals, own_starts
from stages.analyze.device_kernels import COLUMNS, Timeline
from stages.analyze.idle import Causes, Gaps, find_causes, find_gaps
from stages.model.collective_names import collective_kind
from stages.model.kernel_kinds import KERNEL_KINDS, kernel_kinds
from stages.model.tables.analysis import BREAKDOWN, IDLE_GAPS, REPORTED_BREAKDOWN
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS

_MIN_SHARE_OF_REPORTED = 0.99


def breakdown(tables: Tables, options: Options, context: Context) -> Tables:
    """Split each step into computing, communication and free time, and find why it was free."""
    kernels = tables[KERNELS].select(COLUMNS)
    kernels = kernels.filter(pl.col("role").ne_missing("in_collective"))
    if kernels.is_empty():
        reported = _reported(tables[REPORTED_BREAKDOWN], context)
        return {BREAKDOWN: reported, IDLE_GAPS: IDLE_GAPS.empty()}

    tasks = tables[TASKS].select("device", "stream", "role", "start_ns", "duration_ns")
    tasks = tasks.filter(pl.col("role").is_in(["wait", "copy"]))
    rows, idle = [BREAKDOWN.empty()], [IDLE_GAPS.empty()]
    for device, timeline in _timelines(kernels, context):
        gaps = find_gaps(timeline, tables[STEPS]["step"], context)
        causes = find_causes(timeline, gaps, tasks.filter(tasks["device"].eq_missing(device)))
        rows.append(_step_rows(device, timeline, gaps, causes, tables[STEPS]))
        if context.wants(IDLE_GAPS):
            idle.append(_gap_rows(device, timeline, gaps, causes))
    computed = pl.concat(rows)
    _note_missing_kernels(computed, tables[REPORTED_BREAKDOWN], context)
    return {BREAKDOWN: computed, IDLE_GAPS: pl.concat(idle)}


def _timelines(kernels: pl.DataFrame, context: Context) -> list[tuple[int, Timeline]]:
    timed = kernels.filter(IS_TIMED)
    context.problems.note(
        context.profile.path,
        "kernels_without_time",
        kernels.height - timed.height,
        "Kernels with no start or no duration are left out of the breakdown.",
    )
    devices = timed["device"].unique().sort()
    return [(one, Timeline.of(timed.filter(timed["device"] == one))) for one in devices]


def _reported(reported: pl.DataFrame, context: Context) -> pl.DataFrame:
    context.problems.note(
        context.profile.path,
        "breakdown_reported",
        reported.height,
        "The profile has no kernels, so its breakdown is the vendor's step_trace_time. Add "
        "kernel_details.csv or the main database to have it computed and split by kind and cause.",
    )
    span = pl.col("computing_ns") + pl.col("not_overlapped_ns") + pl.col("free_ns")
    rows = reported.with_columns(span_ns=span, source=pl.lit("reported"))
    return BREAKDOWN.conform(rows.sort("device", "step"))


def _note_missing_kernels(computed: pl.DataFrame, reported: pl.DataFrame, context: Context) -> None:
    """A kernel list that someone has filtered still reads well, and would pass for idle time."""
    # Older files name no device, and the steps may differ at their edges: only totals compare.
    if reported.height != computed.height:
        return
    ours, theirs = (int(rows["computing_ns"].sum()) for rows in (computed, reported))
    context.problems.note(
        context.profile.path,
        "missing_kernels",
        ours < theirs * _MIN_SHARE_OF_REPORTED,
        f"The kernels compute for {ours / 1e6:.3f} ms, but step_trace_time says {theirs / 1e6:.3f} "
        "ms. If the kernel list was trimmed, the breakdown counts what it lacks as free.",
    )


def _busy_lanes(timeline: Timeline) -> dict[str, Ints]:
    """Within a lane each moment goes to one kernel, and so to that kernel's step."""
    lanes: dict[str, Ints] = {}
    kinds = kernel_kinds(timeline.rows)
    computing = Intervals.empty()
    for kind in KERNEL_KINDS:
        mine = (kinds == kind).to_numpy() & ~timeline.is_collective
        starts, ends = timeline.starts[mine], timeline.ends[mine]
        starts = own_starts(starts, ends)
        alone = ends - starts - computing.covered(starts, ends)
        lanes[f"{kind}_ns"] = timeline.totals(timeline.slots[mine], alone)
        computing |= Intervals.union(starts, ends)
    lanes["computing_ns"] = np.sum(list(lanes.values()), axis=0)

    mine = timeline.is_collective
    starts, ends, slots = timeline.starts[mine], timeline.ends[mine], timeline.slots[mine]
    receives = _is_receive(timeline.rows["name"].filter(mine))
    lanes["bubble_ns"] = timeline.totals(slots, (ends - starts) * receives)
    starts = own_starts(starts, ends)
    lanes["communication_ns"] = timeline.totals(slots, ends - starts)
    lanes["overlapped_ns"] = timeline.totals(slots, computing.covered(starts, ends))
    lanes["not_overlapped_ns"] = lanes["communication_ns"] - lanes["overlapped_ns"]
    return lanes


def _is_receive(names: pl.Series) -> Ints:
    if names.is_empty():
        return np.zeros(0, np.int64)
    receives = names.to_frame().select(collective_kind(pl.col("name")) == "receive")
    return receives.to_series().cast(pl.Int64).to_numpy()


def _step_rows(
    device: int, timeline: Timeline, gaps: Gaps, causes: Causes, steps: pl.DataFrame
) -> pl.DataFrame:
    lanes, lengths = _busy_lanes(timeline), gaps.ends - gaps.starts
    for name, amounts in {
        "free_ns": lengths,
        "idle_host_ns": causes.host_ns,
        "idle_wait_ns": causes.wait_ns,
        "idle_other_ns": lengths - causes.host_ns - causes.wait_ns,
        "between_steps_ns": lengths * (gaps.starts >= timeline.last_ends[gaps.slots]),
        "free_copy_ns": causes.copy_ns,
    }.items():
        lanes[name] = timeline.totals(gaps.slots, amounts)
    lanes["span_ns"] = lanes["computing_ns"] + lanes["not_overlapped_ns"] + lanes["free_ns"]
    lanes["stage_ns"] = lanes["span_ns"] - lanes["bubble_ns"]
    if timeline.rows["launch_ns"].null_count() == timeline.rows.height:
        del lanes["idle_host_ns"]
        if not causes.wait_ns.any():
            del lanes["idle_wait_ns"]

    rows = pl.DataFrame({"step": timeline.steps, "start_ns": timeline.first_starts, **lanes})
    marks = steps.select(
        "step",
        step_ns="duration_ns",
        host_start_ns=pl.when(pl.col("marked_on").ne_missing("device")).then("start_ns"),
    ).unique("step", keep="first", maintain_order=True)
    return BREAKDOWN.conform(
        rows.join(marks, on="step", how="left", maintain_order="left").with_columns(
            device=device,
            preparing_ns=pl.col("start_ns") - pl.col("host_start_ns"),
            source=pl.lit("events"),
        )
    )


def _gap_rows(device: int, timeline: Timeline, gaps: Gaps, causes: Causes) -> pl.DataFrame:
    rows = pl.DataFrame(
        {
            "device": np.full(len(gaps.starts), device, np.int32),
            "step": timeline.steps.gather(gaps.slots),
            "start_ns": gaps.starts,
            "duration_ns": gaps.ends - gaps.starts,
            "kernel_id": timeline.rows["kernel_id"].gather(gaps.after),
            "host_ns": causes.host_ns,
            "wait_ns": causes.wait_ns,
        }
    )
    known = pl.Series(causes.launch_known)
    return rows.with_columns(host_ns=pl.when(known).then("host_ns"))


BREAKDOWN_STAGE = Stage(
    breakdown, [KERNELS, TASKS, STEPS, REPORTED_BREAKDOWN], [BREAKDOWN, IDLE_GAPS], all_steps=True
)
