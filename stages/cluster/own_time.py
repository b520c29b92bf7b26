"""Splits one device's time into its own, computing or idle, and that held up by collectives.

A trace does not say which collectives the compute stream waited for. One that ends while no kernel
runs did hold it up, from the last kernel's end; one that ends under a kernel did not.
"""

import numpy as np
import polars as pl

from stages.algorithms.arrays import Ints, order_by, pick, places, run_starts
from stages.algorithms.intervals import END, Intervals, bounds

ROUNDING_NS = 500_000
"""Timers that round, as event timers do, let what follows a collective begin before its end."""
BACK_TO_BACK_NS = 50_000
"""A collective that starts this soon after the last on its stream was queued behind it."""
_LAUNCH_GAP_NS = 20_000
"""Kernels are this far apart anyway, so a collective may end between two by chance."""
_PAUSE_NS = 100_000
_NEVER = np.iinfo(np.int64).max // 2


def own_time(
    kernels: pl.DataFrame, collectives: pl.DataFrame, steps: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The lanes and arrivals of a device, from compute kernels and collectives in start order."""
    busy = Intervals.of(kernels)
    starts, ends = bounds(collectives)
    held_from, held_to = _held_up(busy, starts, ends)
    taken = busy | Intervals.union(held_from, held_to)
    lanes = _lanes(
        kernels, collectives.with_columns(duration_ns=pl.Series(held_to - starts)), steps
    )
    first, last = bounds(lanes)
    lane = np.searchsorted(lanes["step"].to_numpy(), collectives["step"].to_numpy())

    def progress(begins: Ints, times: Ints, name: str) -> dict[str, Ints]:
        idle = np.maximum(times - begins, 0) - taken.covered(begins, times)
        return {f"{name}busy_ns": busy.covered(begins, times), f"{name}idle_ns": idle}

    lanes = lanes.with_columns(
        **progress(first, last, ""), collectives=np.bincount(lane, minlength=len(first))
    )
    if collectives.is_empty():
        return lanes, collectives
    streams = collectives.select(pl.struct("stream", "group").rank("dense")).to_series()
    issued = _issued(busy, starts, ends, streams.to_numpy().astype(np.int64))
    pause, lead = _pauses(taken, starts, first[lane])
    return lanes, collectives.with_columns(
        queued_ns=starts - issued,
        held_ns=held_to - held_from,
        overrun_ns=ends - held_to,
        **progress(first[lane], issued, "issue_"),
        **progress(first[lane], held_to, "end_"),
        pause_ns=pause * bool(busy),
        pause_lead_ns=lead,
    )


def _held_up(busy: Intervals, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """For each collective, the stretch in which the device stood still for it. It may be empty."""

    def quiet_since(times: Ints) -> Ints:
        before = pick(busy.ends, np.searchsorted(busy.starts, times) - 1, 0)
        return np.clip(before, starts, times)

    rounding = np.minimum(ROUNDING_NS, (ends - starts) // 4)
    early = ends
    for begins in (busy.starts, starts):
        early = np.minimum(early, np.append(begins, _NEVER)[begins.searchsorted(ends - rounding)])
    until = np.where(early - quiet_since(early) > 3 * (ends - early), early, ends)
    since = quiet_since(until)
    holds = until - since >= np.clip((ends - starts) // 2, 1, _LAUNCH_GAP_NS)
    # Of several that run at once, the device waits for those that end last.
    reach = Intervals.union(since[holds] + 1, until[holds] - BACK_TO_BACK_NS)
    holds &= reach.covered(until, until + 1) == 0
    return np.where(holds, since, ends), np.where(holds, until, ends)


def _lanes(kernels: pl.DataFrame, collectives: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """A step runs from the end of the one before, so that a stall between two is counted."""
    times = ("step", "start_ns", "duration_ns")
    events = pl.concat([kernels.lazy().select(times), collectives.lazy().select(times)])
    marks = steps.lazy().group_by("step").agg(marked=pl.col("start_ns").min())
    follows = pl.when(pl.col("step").diff() == 1).then(pl.col("end").shift())
    return (
        events.group_by("step")
        .agg(first=pl.col("start_ns").min(), end=END.max())
        .join(marks, on="step", how="left")
        .sort("step")
        .with_columns(start_ns=pl.min_horizontal("first", pl.coalesce(follows, "marked")))
        .select("step", "start_ns", duration_ns=pl.col("end") - pl.col("start_ns"))
        .collect()
    )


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


def _pauses(taken: Intervals, starts: Ints, lane_starts: Ints) -> tuple[Ints, Ints]:
    """The longest idle stretch before each collective, and how long before it that ended."""
    begins, ends = np.append(0, taken.ends[:-1])[: len(taken)], taken.starts
    following = np.searchsorted(starts, ends)
    kept = (ends - begins >= _PAUSE_NS) & (following < len(starts))
    following, ends = following[kept], ends[kept]
    lengths = np.maximum(ends - np.maximum(begins[kept], lane_starts[following]), 0)
    order = np.lexsort((-lengths, following))
    longest = order[run_starts(following[order])]
    pause, lead = np.zeros_like(starts), np.zeros_like(starts)
    pause[following[longest]] = lengths[longest]
    lead[following[longest]] = starts[following[longest]] - ends[longest]
    return pause, lead
