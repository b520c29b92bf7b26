"""Splits a device's time into its own, computing or idle, and time blocked by collectives.

A trace does not say which collectives the compute stream waited for. One that ends while no kernel
runs is taken to have blocked it since the last kernel's end. One that ends during a kernel did not.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, find, order_by, pick, places, run_starts, with_values
from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.kernel_windows import step_spans

ROUNDING_NS = 500_000
"""With coarse timers, the next task can seem to start this long before a collective ends."""
BACK_TO_BACK_NS = 50_000
"""A collective that starts this soon after the last on its stream was queued behind it."""
_LAUNCH_GAP_NS = 20_000
"""Kernels are this far apart anyway, so a collective may end between two by chance."""
_PAUSE_NS = 100_000
_NEVER = np.iinfo(np.int64).max // 2


def own_time(
    kernels: pl.DataFrame, collectives: pl.DataFrame, steps: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One device's rows of `DEVICE_STEPS` and `CALLS`.

    Takes its compute kernels with the columns of `expert_work`, its collectives in order of
    start, and the `start_ns` of each `step`.
    """
    busy = Intervals.of(kernels)
    starts, ends = bounds(collectives)
    held_from, held_to = _blocked_spans(busy, starts, ends)
    taken = busy | Intervals.union(held_from, held_to)
    rank_steps = _step_spans(kernels, with_values(collectives, duration_ns=held_to - starts), steps)
    first, last = bounds(rank_steps)
    rank_step = np.searchsorted(rank_steps["step"].to_numpy(), collectives["step"].to_numpy())

    def progress(begins: Ints, times: Ints, name: str) -> dict[str, Ints]:
        """The computing and the idle time from `begins` to `times`, as columns prefixed `name`."""
        idle = np.maximum(times - begins, 0) - taken.covered(begins, times)
        return {f"{name}busy_ns": busy.covered(begins, times), f"{name}idle_ns": idle}

    rank_steps = with_values(
        rank_steps,
        **progress(first, last, ""),
        collectives=np.bincount(rank_step, minlength=len(first)),
    )
    if collectives.is_empty():
        return rank_steps, collectives
    streams = collectives.select(pl.struct("stream", "group").rank("dense")).to_series()
    issued = _issued(busy, starts, ends, streams.to_numpy().astype(np.int64))
    pause, lead = _pauses(taken, starts, first[rank_step])
    if kernels["run"].count():
        experts = Intervals.of(kernels.drop_nulls("run"))
        rank_steps = _with_other_work(rank_steps, kernels).with_columns(
            expert_ns=experts.covered(first, last)
        )
        collectives = collectives.with_columns(
            issue_expert_ns=experts.covered(first[rank_step], issued)
        )
    return rank_steps, with_values(
        collectives,
        queued_ns=starts - issued,
        held_ns=held_to - held_from,
        overrun_ns=ends - held_to,
        **progress(first[rank_step], issued, "issue_"),
        **progress(first[rank_step], held_to, "end_"),
        pause_ns=pause * bool(busy),
        pause_lead_ns=lead,
    )


def _with_other_work(rank_steps: pl.DataFrame, kernels: pl.DataFrame) -> pl.DataFrame:
    """Add what tells whether experts are slow by their load: their tokens, and other products."""
    is_other = pl.col("run").is_null() & (pl.col("kind") == "matmul")
    sums = kernels.group_by("step").agg(
        expert_tokens=pl.col("tokens").sum(),
        other_matmul_ns=pl.col("duration_ns").filter(is_other).sum(),
    )
    return rank_steps.join(sums, "step", "left", maintain_order="left")


def _blocked_spans(busy: Intervals, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """For each collective, the start and end of the time it blocked the device; equal if none."""

    def quiet_since(times: Ints) -> Ints:
        before = pick(busy.ends, np.searchsorted(busy.starts, times) - 1, 0)
        return np.clip(before, starts, times)

    rounding = np.minimum(ROUNDING_NS, (ends - starts) // 4)
    early = ends
    for begins in (busy.starts, starts):
        early = np.minimum(early, np.append(begins, _NEVER)[begins.searchsorted(ends - rounding)])
    until = np.where(early - quiet_since(early) > 3 * (ends - early), early, ends)
    since = quiet_since(until)
    is_blocking = until - since >= np.clip((ends - starts) // 2, 1, _LAUNCH_GAP_NS)
    # Of several that run at once, the device waits for those that end last.
    reach = Intervals.union(since[is_blocking] + 1, until[is_blocking] - BACK_TO_BACK_NS)
    is_blocking &= reach.covered(until, until + 1) == 0
    return np.where(is_blocking, since, ends), np.where(is_blocking, until, ends)


def _step_spans(
    kernels: pl.DataFrame, collectives: pl.DataFrame, steps: pl.DataFrame
) -> pl.DataFrame:
    """The start and duration of each step.

    A step starts where the previous one ends, so that a stall between the two is counted.
    With no previous one, it starts where `steps` says. It ends with its last task.
    """
    times = ["step", "start_ns", "duration_ns"]
    spans = step_spans(pl.concat([kernels[times], collectives[times]]))
    numbers, (firsts, ends) = spans["step"].to_numpy(), bounds(spans)
    marks = steps[["step", "start_ns"]].drop_nulls().sort("step", "start_ns")
    marked = pick(marks["start_ns"].to_numpy(), find(marks["step"].to_numpy(), numbers), _NEVER)
    follows = np.diff(numbers, prepend=numbers[:1]) == 1
    starts = np.minimum(firsts, np.where(follows, np.roll(ends, 1), marked))
    return with_values(spans, start_ns=starts, duration_ns=ends - starts)


def _issued(busy: Intervals, starts: Ints, ends: Ints, streams: Ints) -> Ints:
    """When each collective was handed to its stream.

    Those that queue behind one that runs beside kernels, as gradient buckets do, were issued
    before they start. They are taken to be spread evenly over the computing in the meantime.
    """
    order = order_by(streams)
    starts, ends = starts[order], ends[order]
    gaps = starts - np.roll(ends, 1)
    beside = busy.covered(starts, ends) > _LAUNCH_GAP_NS
    resumed = ~np.roll(beside, 1) & (busy.covered(starts - gaps, starts) > 0)
    heads = np.flatnonzero(run_starts(streams[order]) | (abs(gaps) > BACK_TO_BACK_NS) | resumed)
    counts = np.diff(heads, append=len(order))
    last = starts[heads + counts - 1]
    computed = np.minimum(pick(busy.ends, np.searchsorted(busy.starts, last) - 1, 0), last)
    stride = np.maximum(computed - starts[heads], 0) // np.maximum(counts - 1, 1)
    spread = np.repeat(starts[heads], counts) + places(counts) * np.repeat(stride, counts)
    issued = np.empty_like(starts)
    issued[order] = np.where(np.repeat(beside[heads], counts), np.minimum(spread, starts), starts)
    return issued


def _pauses(taken: Intervals, starts: Ints, step_starts: Ints) -> tuple[Ints, Ints]:
    """For each collective, the longest idle stretch since the previous one began, and the time from
    that stretch's end to the collective's start. `taken` is the time that is not idle.
    """
    begins, ends = np.append(0, taken.ends[:-1])[: len(taken)], taken.starts
    following = np.searchsorted(starts, ends)
    kept = (ends - begins >= _PAUSE_NS) & (following < len(starts))
    following, ends = following[kept], ends[kept]
    lengths = np.maximum(ends - np.maximum(begins[kept], step_starts[following]), 0)
    order = np.lexsort((-lengths, following))
    longest = order[run_starts(following[order])]
    pause, lead = np.zeros_like(starts), np.zeros_like(starts)
    pause[following[longest]] = lengths[longest]
    lead[following[longest]] = starts[following[longest]] - ends[longest]
    return pause, lead
