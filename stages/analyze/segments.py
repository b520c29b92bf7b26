"""Says what each moment of a device was spent on, as far as its own profile can tell."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Table, Tables
from pipeline.windows import Given, Large, Windowed, Windows, joined
from stages.algorithms.arrays import (
    Ints,
    filled,
    filtered,
    frame_of,
    is_known,
    order_by,
    taken,
)
from stages.algorithms.intervals import Intervals
from stages.analyze.clock_skew import marks_on_device_clock, skew_of
from stages.analyze.device_kernels import KERNEL_COLUMNS, DeviceKernels, Stretches
from stages.analyze.idle_gaps import EXPLAINS_GAPS, TASK_COLUMNS, Causes, Gaps, find_causes, gaps_in
from stages.analyze.kernel_windows import KernelWindow, KernelWindows
from stages.analyze.own_step_time import own_step_time
from stages.analyze.step_coverage import StepCoverage
from stages.model.kernel_kinds import KERNEL_KINDS
from stages.model.steps import step_at
from stages.model.tables.account import (
    CLOCK_SKEW,
    FUSED,
    IDLE_CAUSES,
    IS_OPEN,
    MOVES,
    OWN_STEP_TIME,
    SEGMENTS,
    STATES,
    SUMMED_SEGMENTS,
    UNSPLIT_SEGMENTS,
)
from stages.model.tables.analysis import BREAKDOWN, REPORTED_BREAKDOWN
from stages.model.tables.communication import COLLECTIVE_TIMES, COLLECTIVES, IS_FUSED
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import STEPS
from stages.model.tables.structure import STEP_LABELS

_Kept = TypeVar("_Kept")

_TRIMMED_BELOW = 0.9
"""A kernel list is trimmed if its device is busy for under this share of the reported computing."""
_MIN_LAUNCHED_SHARE = 0.01
"""The host's part of the idle time is unknown if less of it than this ends with a known launch."""


class _Part(NamedTuple):
    """The segments of one state, and of one kernel kind or cause within it."""

    state: str
    detail: str | None
    stretches: Stretches
    """A row of -1 is no kernel."""
    steps: Ints
    """The step index of each stretch."""

    def within(self, start_ns: int, end_ns: int) -> "_Part":
        own = self.stretches
        starts, ends = own.starts.clip(start_ns, end_ns), own.ends.clip(start_ns, end_ns)
        kept = starts < ends
        inside = Stretches(starts[kept], ends[kept], own.rows[kept])
        return self._replace(stretches=inside, steps=self.steps[kept])


class _Totals:
    """Sums over the windows of a device's kernels."""

    def __init__(self, coverage: StepCoverage) -> None:
        self._coverage = coverage
        names = (*STATES, *KERNEL_KINDS, FUSED, *(f"idle_{cause}" for cause in IDLE_CAUSES))
        self._sums = {f"{name}_ns": np.zeros(len(coverage.numbers), np.int64) for name in names}
        self._starts = np.full(len(coverage.numbers), np.iinfo(np.int64).max)
        self.kernels_outside = 0

    def add(self, own: KernelWindow, parts: list[_Part]) -> None:
        starts, ends = own.kernels.starts, own.kernels.ends
        if self._coverage.moments:
            covered = self._coverage.moments.covered(starts - 1, ends + 1)[own.own_rows]
            self.kernels_outside += int(np.count_nonzero(covered == 0))
        for state, detail, stretches, steps in parts:
            totals = np.zeros(len(self._starts), np.int64)
            np.add.at(totals, steps, stretches.lengths)
            np.minimum.at(self._starts, steps, stretches.starts)
            self._sums[f"{state}_ns"] += totals
            if detail:
                self._sums[f"idle_{detail}_ns" if state == "idle" else f"{detail}_ns"] += totals

    def by_step(self) -> pl.DataFrame:
        """The rows of `step_time`."""
        sums = self._sums | {"matmul_ns": self._sums["matmul_ns"] + self._sums["fused_ns"]}
        step_ns = sum(sums[f"{state}_ns"] for state in STATES)
        rows = {
            "step": self._coverage.numbers,
            "start_ns": self._starts,
            "step_ns": step_ns,
            **sums,
        }
        return filtered(pl.DataFrame(rows), np.asarray(step_ns) > 0).sort("step")


def device_segments(tables: Tables, options: Options, context: Context) -> Tables:
    """Account for each device's time as computing, transfer, waiting and idle, step by step."""
    kernels = KernelWindows.whole(tables[KERNELS], skew_of(tables))
    (segments,), sums = _account(kernels, tables, context, lambda frame: frame)
    return {**segments, SUMMED_SEGMENTS: sums}


def _spilled_segments(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    kernels = KernelWindows.spilled(large[KERNELS], skew_of(small), windows)
    segments, sums = _account(kernels, small, windows.context, windows.spill)
    return {**joined(segments), SUMMED_SEGMENTS: sums}


def _account(
    device: KernelWindows, tables: Tables, context: Context, keep: Callable[[pl.DataFrame], _Kept]
) -> tuple[list[dict[Table, _Kept]], pl.DataFrame]:
    """What `keep` makes of each window's segments, and the sums of them all."""

    def kept(segments: pl.DataFrame) -> dict[Table, _Kept]:
        return {SEGMENTS: keep(segments), UNSPLIT_SEGMENTS: keep(segments.filter(IS_OPEN))}

    if not device or _is_trimmed(device, tables[REPORTED_BREAKDOWN]):
        return [kept(SEGMENTS.empty())], SUMMED_SEGMENTS.empty()
    marks = marks_on_device_clock(tables[STEPS], skew_of(tables))
    coverage = StepCoverage(device.step_spans, marks)
    knows_launches = device.has_launches and _knows_launches(device, coverage)
    found, totals = [], _Totals(coverage)
    for own in device:
        parts = _parts(own, coverage, tables, knows_launches)
        if chosen := context.chosen.window:
            parts = [part.within(*chosen) for part in parts]
        totals.add(own, parts)
        found.append(kept(_segments(parts, own.kernels, coverage, context.device)))
    context.problems.note(
        context.profile.path,
        "kernels_outside_steps",
        totals.kernels_outside,
        "Kernels that ran before the first step or after the last are not in the step time.",
    )
    labels = tables[STEP_LABELS][["step", "phase", "is_partial"]]
    sums = (
        totals.by_step()
        .join(labels, "step", "left", maintain_order="left")
        .with_columns(
            pl.col("is_partial").fill_null(False),
            device=pl.lit(context.device, pl.Int32),
            source=pl.lit("events", TEXT),
        )
    )
    return found, SUMMED_SEGMENTS.conform(sums if knows_launches else sums.drop("idle_host_ns"))


def _gaps(own: KernelWindow, coverage: StepCoverage) -> Gaps:
    busy = Intervals.union(own.kernels.starts, own.kernels.ends)
    return gaps_in(own.kernels, (coverage.moments & own.moments) - busy)


def _knows_launches(device: KernelWindows, coverage: StepCoverage) -> bool:
    """Whether enough of the idle time that ends with a kernel ends with one of known launch."""
    if not device.lacks_launches:
        return True
    ended_ns = launched_ns = 0
    for own in device:
        gaps = _gaps(own, coverage)
        lengths = (gaps.ends - gaps.starts) * (own.kernels.starts[gaps.after] == gaps.ends)
        ended_ns += int(lengths.sum())
        launched_ns += int(lengths[is_known(own.kernels.rows["launch_ns"])[gaps.after]].sum())
    return launched_ns >= _MIN_LAUNCHED_SHARE * ended_ns


def _parts(
    own: KernelWindow, coverage: StepCoverage, tables: Tables, knows_launches: bool
) -> list[_Part]:
    """The segments of one window of kernels."""
    kernels, steps = own.kernels, coverage.of_kernels(own.kernels)
    gaps = _gaps(own, coverage)
    causes = find_causes(kernels, gaps, tables[TASKS])
    if not knows_launches:
        causes = replace(causes, host_ns=np.zeros_like(causes.host_ns))
    ends_on_host = knows_launches and not (tables[STEPS]["marked_on"] == "device").any()
    return [
        *_busy_parts(kernels, coverage, steps, tables[MOVES], tables[COLLECTIVES].filter(IS_FUSED)),
        *_idle_parts(kernels, coverage, steps, gaps, causes, ends_on_host),
    ]


def _is_trimmed(device: KernelWindows, reported: pl.DataFrame) -> bool:
    """Whether the vendor's totals of the same steps show that much of the kernel list is gone.

    What it lacks would pass for idle time, so the device gets those totals and no segments.
    """
    steps = reported["step"]
    if steps.is_empty() or steps.has_nulls() or steps.is_duplicated().any():
        return False
    busy_ns = sum(Intervals.union(kernels.starts, kernels.ends).length for kernels, *_ in device)
    is_short = busy_ns < _TRIMMED_BELOW * int(reported["computing_ns"].sum())
    return is_short and set(steps) == set(device.step_spans["step"].drop_nulls())


def split_communication(
    exposed: Stretches, moving: Intervals, unknown: Intervals
) -> dict[str, Stretches]:
    """Split the time in which only collectives ran into `transfer`, `waiting` and `unsplit`.

    `moving` is when some collective moved data, and `unknown` when one ran that may have. The
    device waits only while every collective that runs is known to wait.
    """
    still = exposed.outside(moving)
    return {
        "transfer": exposed.inside(moving),
        "waiting": still.outside(unknown),
        "unsplit": still.inside(unknown),
    }


def _busy_parts(
    kernels: DeviceKernels,
    coverage: StepCoverage,
    of_kernel: Ints,
    moves: pl.DataFrame,
    fused: pl.DataFrame,
) -> Iterator[_Part]:
    def part(state: str, detail: str | None, stretches: Stretches) -> _Part:
        stretches = stretches.inside(coverage.moments)
        return _Part(state, detail, stretches, of_kernel[stretches.rows])

    computing = kernels.computing_by_kind()
    if len(fused):
        alone = kernels.computing_alone(fused["kernel_id"])
        computing[FUSED] = computing["matmul"].inside(alone)
        computing["matmul"] = computing["matmul"].outside(alone)
    for kind, stretches in computing.items():
        yield part("computing", kind, stretches)
    has_moves = np.isin(kernels.rows["kernel_id"].to_numpy(), filled(moves["kernel_id"], -1))
    unknown = kernels.is_collective & ~has_moves
    by_state = split_communication(
        kernels.communicating().outside(kernels.computing),
        Intervals.of(moves),
        Intervals.union(kernels.starts[unknown], kernels.ends[unknown]),
    )
    for state, stretches in by_state.items():
        yield part(state, None, stretches)


def _idle_parts(
    kernels: DeviceKernels,
    coverage: StepCoverage,
    of_kernel: Ints,
    gaps: Gaps,
    causes: Causes,
    ends_on_host: bool,
) -> Iterator[_Part]:
    """A gap belongs to the step of the kernel that ends it, but a step with no kernel has its mark.

    After the last kernel nothing is queued, so the rest of the last step is the host's.
    """
    is_ended = kernels.starts[gaps.after] == gaps.ends
    tail_ns = (gaps.ends - gaps.starts) * ends_on_host
    launched = gaps.starts + np.where(is_ended, causes.host_ns, tail_ns)
    released = launched + causes.wait_ns * is_ended
    next_kernels = np.where(is_ended, gaps.after, -1)
    steps = np.where(is_ended, of_kernel[gaps.after], coverage.begun_by(gaps.starts))

    marks = Intervals.of(coverage.empty_marks)
    edges = (gaps.starts, launched, released, gaps.ends)
    for cause, starts, ends in zip((*IDLE_CAUSES, None), edges, edges[1:], strict=False):
        numbers = np.flatnonzero(starts < ends)
        of_gaps = Stretches(starts[numbers], ends[numbers], numbers)
        own = of_gaps.outside(marks)
        yield _Part("idle", cause, _ended_by(own, next_kernels), steps[own.rows])
        if marks:
            own = _cut_at(of_gaps.inside(marks), coverage.empty_marks["start_ns"].sort().to_numpy())
            indexes = step_at(pl.Series(own.starts), coverage.empty_marks)
            indexes = indexes.fill_null(pl.Series(steps[own.rows]))
            yield _Part("idle", cause, _ended_by(own, next_kernels), indexes.to_numpy())


def _ended_by(of_gaps: Stretches, next_kernels: Ints) -> Stretches:
    return Stretches(of_gaps.starts, of_gaps.ends, next_kernels[of_gaps.rows])


def _cut_at(stretches: Stretches, times: Ints) -> Stretches:
    """The stretches from the first of the sorted `times` on, each cut in two at any of them."""
    times = np.unique(times)
    return stretches.inside(Intervals(times, np.append(times[1:], np.iinfo(np.int64).max)))


def _segments(
    parts: list[_Part], kernels: DeviceKernels, coverage: StepCoverage, device: int | None
) -> pl.DataFrame:
    every = Stretches.joined([one.stretches for one in parts])
    order = order_by(every.starts)
    part = np.repeat(np.arange(len(parts)), [len(one.steps) for one in parts])[order]
    causes = [one.detail if one.detail not in KERNEL_KINDS else None for one in parts]
    steps = np.concatenate([one.steps for one in parts])[order]
    columns: dict[str, Ints | pl.Series] = {
        "step": taken(coverage.numbers, steps),
        "start_ns": every.starts[order],
        "duration_ns": every.lengths[order],
        "state": taken(pl.Series([one.state for one in parts], dtype=TEXT), part),
        "cause": taken(pl.Series(causes, dtype=TEXT), part),
        "kernel_id": taken(kernels.rows["kernel_id"], every.rows[order]),
    }
    return frame_of(SEGMENTS, columns, device=device)


_GIVES = (SEGMENTS, UNSPLIT_SEGMENTS, SUMMED_SEGMENTS)

OWN_ACCOUNT = (
    Stage(
        device_segments,
        [KERNELS, TASKS, STEPS, STEP_LABELS, MOVES, CLOCK_SKEW, COLLECTIVES, REPORTED_BREAKDOWN],
        _GIVES,
        "device",
        all_steps=True,
        in_outline=True,
        columns={KERNELS: KERNEL_COLUMNS, TASKS: TASK_COLUMNS},
        rows={TASKS: EXPLAINS_GAPS},
        windowed=Windowed(_spilled_segments, [KERNELS]),
    ),
    Stage(
        own_step_time,
        [SUMMED_SEGMENTS, BREAKDOWN, REPORTED_BREAKDOWN, COLLECTIVES, COLLECTIVE_TIMES],
        [OWN_STEP_TIME],
    ),
)
