"""Splits each step into computing, communication and free time, by the vendor's definitions."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import polars as pl

from pipeline.chosen import lies_in
from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Tables
from pipeline.windows import Given, Large, Windowed, Windows
from stages.algorithms.arrays import Ints, filled, frame_of, taken
from stages.algorithms.intervals import END, Intervals, bounds
from stages.analyze.clock_skew import skew_of
from stages.analyze.device_kernels import KERNEL_COLUMNS, DeviceKernels, Stretches
from stages.analyze.idle_gaps import (
    EXPLAINS_GAPS,
    TASK_COLUMNS,
    Causes,
    Gaps,
    find_causes,
    find_gaps,
    moments_of_role,
    precedes_unrecorded,
)
from stages.analyze.kernel_windows import KernelWindows
from stages.model.collective_names import collective_kinds
from stages.model.tables.account import CLOCK_SKEW
from stages.model.tables.analysis import (
    BREAKDOWN,
    COMPUTED_BREAKDOWN,
    IDLE_GAPS,
    REPORTED_BREAKDOWN,
)
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS

_Kept = TypeVar("_Kept")

_MIN_SHARE_OF_REPORTED = 0.99
_SPAN = pl.col("computing_ns") + pl.col("not_overlapped_ns") + pl.col("free_ns")


class _Steps:
    """The steps in which a device ran kernels, in order. Kernels in no step come first, as null.

    A step's index is its row of the breakdown. `first_starts` and `last_ends` have an entry per
    step, and `of_kernel` has the index of each kernel of the window that was last entered.
    """

    def __init__(self, spans: pl.DataFrame) -> None:
        self.numbers = spans["step"]
        self.first_starts, self.last_ends = bounds(spans)
        self.of_kernel = np.zeros(0, np.int64)
        self.last_begun = 0
        """The highest index in the windows before that one."""

    def enter(self, kernels: DeviceKernels) -> None:
        lowest = np.iinfo(np.int64).min
        self.last_begun = int(self.of_kernel.max(initial=self.last_begun))
        self.of_kernel = np.searchsorted(
            filled(self.numbers, lowest),
            filled(kernels.rows["step"], lowest),
        )

    def totals(self, indexes: Ints, amounts: Ints) -> Ints:
        """Add up amounts by step index, in integers."""
        totals = np.zeros(len(self.numbers), np.int64)
        np.add.at(totals, indexes, amounts)
        return totals

    def time_of(self, stretches: Stretches) -> Ints:
        return self.totals(self.of_kernel[stretches.rows], stretches.lengths)


def device_breakdown(tables: Tables, options: Options, context: Context) -> Tables:
    """Split each step into computing, communication and free time, and find why it was free."""
    own, window = tables[KERNELS], context.chosen.window
    kernels = KernelWindows.whole(own.filter(lies_in(window)) if window else own, skew_of(tables))
    rows, gaps = _breakdown(kernels, tables, context, lambda frame: frame)
    return {COMPUTED_BREAKDOWN: rows, IDLE_GAPS: pl.concat(gaps)}


def spilled_breakdown(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    own, window = large[KERNELS], windows.context.chosen.window
    own = windows.filter(own, lies_in(window)) if window else own
    kernels = KernelWindows.spilled(own, skew_of(small), windows)
    rows, gaps = _breakdown(kernels, small, windows.context, windows.spill)
    return {COMPUTED_BREAKDOWN: rows, IDLE_GAPS: Spilled.concat(gaps)}


def _breakdown(
    device: KernelWindows, tables: Tables, context: Context, keep: Callable[[pl.DataFrame], _Kept]
) -> tuple[pl.DataFrame, list[_Kept]]:
    """The rows of `breakdown`, and what `keep` makes of each window's rows of `idle_gaps`."""
    context.problems.note(
        context.profile.path,
        "kernels_without_time",
        device.untimed,
        "Kernels with no start or no duration are left out of the breakdown.",
    )
    if not device:
        return BREAKDOWN.empty(), [keep(IDLE_GAPS.empty())]
    steps, copies = _Steps(device.step_spans), moments_of_role(tables[TASKS], "copy")
    figures: dict[str, Ints] = {}
    kept = []
    for kernels, *_ in device:
        steps.enter(kernels)
        gaps, gap_steps = _gaps_by_step(kernels, steps, tables[STEPS]["step"], context)
        causes = find_causes(kernels, gaps, tables[TASKS])
        own = _busy_figures(kernels, steps) | _free_figures(steps, gaps, gap_steps, causes, copies)
        figures = {name: figures.get(name, 0) + amounts for name, amounts in own.items()}
        host_ns = pl.Series(causes.host_ns).set(pl.Series(~causes.launch_known), None)
        columns: dict[str, Ints | pl.Series] = {
            "step": taken(steps.numbers, gap_steps),
            "start_ns": gaps.starts,
            "duration_ns": gaps.ends - gaps.starts,
            "kernel_id": taken(kernels.rows["kernel_id"], gaps.after),
            "host_ns": host_ns,
            "wait_ns": causes.wait_ns,
        }
        kept.append(keep(frame_of(IDLE_GAPS, columns, device=context.device)))
    if not device.has_launches:
        del figures["idle_host_ns"]
        if not figures["idle_wait_ns"].any():
            del figures["idle_wait_ns"]
    marks = tables[STEPS]
    if window := context.chosen.window:  # a mark that it cuts is no measure of these kernels
        marks = marks.filter(lies_in(window), window[1] >= END)
    rows = _step_rows(steps, figures, marks).with_columns(device=context.device)
    return BREAKDOWN.conform(rows), kept


def _gaps_by_step(
    kernels: DeviceKernels, steps: _Steps, marked: pl.Series, context: Context
) -> tuple[Gaps, Ints]:
    """The gaps, and the step index of each: that of the last step to have begun."""
    gaps = find_gaps(kernels)
    own = np.maximum(np.maximum.accumulate(steps.of_kernel)[gaps.after - 1], steps.last_begun)
    following = steps.of_kernel[gaps.after]
    past_the_step = gaps.starts >= steps.last_ends[own]
    pauses = precedes_unrecorded(steps.numbers.drop_nulls().to_numpy(), marked)
    if steps.numbers.has_nulls():
        beside_no_step = (steps.of_kernel[gaps.before] == 0) | (following == 0)
        own = np.where(past_the_step & beside_no_step, 0, own)
        pauses = np.append(False, pauses)
    # Across steps that were not recorded, the device was not idle.
    unseen = past_the_step & (following > own) & pauses[own]
    context.problems.note(
        context.profile.path,
        "gaps_across_missing_steps",
        int(unseen.sum()),
        "Time between steps that do not follow one another is not counted as free.",
    )
    return gaps.where(~unseen), own[~unseen]


def _busy_figures(kernels: DeviceKernels, steps: _Steps) -> dict[str, Ints]:
    """The columns on computing and communication, each with an entry per step."""
    figures = {
        f"{kind}_ns": steps.time_of(one) for kind, one in kernels.computing_by_kind().items()
    }
    figures["computing_ns"] = np.sum(list(figures.values()), axis=0)
    communicating, collectives = kernels.communicating(), np.flatnonzero(kernels.is_collective)
    figures["communication_ns"] = steps.time_of(communicating)
    figures["not_overlapped_ns"] = steps.time_of(communicating.outside(kernels.computing))
    figures["overlapped_ns"] = figures["communication_ns"] - figures["not_overlapped_ns"]
    is_receive = collective_kinds(taken(kernels.rows["name"], collectives)) == "receive"
    receives = collectives[filled(is_receive, False)]
    durations = kernels.ends[receives] - kernels.starts[receives]
    return figures | {"bubble_ns": steps.totals(steps.of_kernel[receives], durations)}


def _free_figures(
    steps: _Steps, gaps: Gaps, gap_steps: Ints, causes: Causes, copies: Intervals
) -> dict[str, Ints]:
    """The columns on free time, each with an entry per step."""
    lengths = gaps.ends - gaps.starts
    by_gap = {
        "free_ns": lengths,
        "idle_host_ns": causes.host_ns,
        "idle_wait_ns": causes.wait_ns,
        "idle_other_ns": lengths - causes.host_ns - causes.wait_ns,
        "between_steps_ns": lengths * (gaps.starts >= steps.last_ends[gap_steps]),
        "free_copy_ns": copies.covered(gaps.starts, gaps.ends),
    }
    return {name: steps.totals(gap_steps, amounts) for name, amounts in by_gap.items()}


def _step_rows(steps: _Steps, figures: dict[str, Ints], marks: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame({"step": steps.numbers, "start_ns": steps.first_starts, **figures})
    marks = marks.select(
        "step",
        step_ns="duration_ns",
        host_start_ns=pl.when(pl.col("marked_on").ne_missing("device")).then("start_ns"),
    ).unique("step", keep="first", maintain_order=True)
    return rows.join(marks, on="step", how="left", maintain_order="left").with_columns(
        span_ns=_SPAN,
        stage_ns=_SPAN - pl.col("bubble_ns"),
        preparing_ns=pl.col("start_ns") - pl.col("host_start_ns"),
        source=pl.lit("events"),
    )


def breakdown(tables: Tables, options: Options, context: Context) -> Tables:
    """The breakdown from the kernels; for a profile that has none, the vendor's own."""
    computed, reported = tables[COMPUTED_BREAKDOWN], tables[REPORTED_BREAKDOWN]
    if context.chosen.window:  # what a file reports is of whole steps
        return {BREAKDOWN: computed}
    if computed.is_empty():
        return {BREAKDOWN: _reported(reported, context)}
    _note_missing_kernels(computed, reported, context)
    return {BREAKDOWN: computed}


def _reported(reported: pl.DataFrame, context: Context) -> pl.DataFrame:
    context.problems.note(
        context.profile.path,
        "breakdown_reported",
        reported.height,
        "The profile has no kernels, so its breakdown is the vendor's step_trace_time. Add "
        "kernel_details.csv or the main database to have it computed and split by kind and cause.",
    )
    rows = reported.with_columns(span_ns=_SPAN, source=pl.lit("reported"))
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
        "ms. If the kernel list was trimmed, the breakdown counts what it lacks as free. "
        "Where much is missing, the step's split is taken from that file's totals.",
    )


BREAKDOWN_STAGE = (
    Stage(
        device_breakdown,
        [KERNELS, TASKS, STEPS, CLOCK_SKEW],
        [COMPUTED_BREAKDOWN, IDLE_GAPS],
        "device",
        all_steps=True,
        in_outline=True,
        as_recorded=True,
        columns={KERNELS: KERNEL_COLUMNS, TASKS: TASK_COLUMNS},
        rows={TASKS: EXPLAINS_GAPS},
        windowed=Windowed(spilled_breakdown, [KERNELS]),
    ),
    Stage(breakdown, [COMPUTED_BREAKDOWN, REPORTED_BREAKDOWN], [BREAKDOWN]),
)
