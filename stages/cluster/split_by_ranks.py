"""Splits the communication that a profile cannot split alone, with the other ranks of its job."""

import numpy as np
import polars as pl

from stages.algorithms.intervals import Intervals, bounds
from stages.analyze.device_kernels import Stretches
from stages.analyze.segments import split_communication
from stages.cluster.call_transfers import transfer_times
from stages.cluster.job_batches import BATCH_COLLECTIVES, CAPTURE, Jobs
from stages.cluster.match_collectives import match
from stages.cluster.step_batch import StepBatch
from stages.cluster.waits import split_waits
from stages.model.tables.account import FUSED
from stages.model.tables.communication import IS_FUSED
from stages.model.tables.rank_summary import NO_STEP

_STEP = [*CAPTURE, "step"]


def split_by_ranks(
    jobs: Jobs, segments: pl.DataFrame, times: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The open segments and the rows of `step_time`, split as far as the ranks can tell."""
    is_open = pl.sum_horizontal("unsplit_ns", "fused_ns") > 0
    wanted = times.filter(is_open)["job"].drop_nulls().unique().to_list()
    found = [_open_calls(batch) for _, batch in jobs.batches(BATCH_COLLECTIVES, wanted)]
    if not found:
        return segments, times
    calls = pl.concat(found)
    segments = _split_segments(segments, calls)
    gained = pl.concat(
        [_summed(segments), _shared_out(times.filter(source="reported"), calls)], how="diagonal"
    )
    transfer, waiting, fused = (
        pl.col(name).fill_null(0) for name in ("transfer", "waiting", FUSED)
    )
    times = times.join(gained, _STEP, "left", nulls_equal=True, maintain_order="left")
    return segments, times.with_columns(
        pl.col("transfer_ns") + transfer,
        pl.col("waiting_ns") + waiting + fused,
        pl.col("computing_ns", "matmul_ns", "fused_ns") - fused,
        pl.col("unsplit_ns") - transfer - waiting,
    )


def _open_calls(batch: StepBatch) -> pl.DataFrame:
    """The calls that their own profile cannot split. `transfer_ns` is null if the job cannot."""
    matches = match(batch)
    waits = split_waits(batch, matches)
    transfer = transfer_times(batch, matches, waits)
    return (
        batch.rank_steps.select(_STEP)[batch.rank_step]
        .with_columns(
            start_ns=batch.start,
            duration_ns=batch.duration,
            transfer_ns=pl.Series(transfer).replace(-1, None),
            wait_ns=waits.wait,
            found_in=batch.calls["found_in"],
        )
        .filter(batch.calls["transfer_ns"].is_null())
    )


def _split_segments(segments: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    by_capture = calls.partition_by(CAPTURE, as_dict=True)
    parts = [
        _split_device(own.sort("start_ns"), by_capture[capture]) if capture in by_capture else own
        for capture, own in segments.partition_by(CAPTURE, as_dict=True).items()
    ]
    return pl.concat(parts) if parts else segments


def _split_device(segments: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    unsplit = _split_unsplit(segments.filter(state="unsplit"), calls.filter(~IS_FUSED))
    if (fused := segments.filter(cause=FUSED)).is_empty():
        return unsplit
    return pl.concat([unsplit, _split_fused(fused, calls.filter(IS_FUSED))]).sort("start_ns")


def _split_fused(segments: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """What a fused kernel takes beyond the quickest rank is waiting, and is put at its start.

    That much is certain even if some ranks have no profile.
    """
    own = Stretches(*bounds(segments), np.arange(len(segments)))
    waits = Intervals.of(calls.with_columns(duration_ns="wait_ns"))
    return _in_states(segments, {"waiting": own.inside(waits), "computing": own.outside(waits)})


def _split_unsplit(segments: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Split `unsplit` segments by the transfer times of `calls`.

    A rank moves data only once its peers have come, so the transfer is put at the end of each call.
    """
    exposed = Stretches(*bounds(segments), np.arange(len(segments)))
    starts, ends = bounds(calls)
    is_known = calls["transfer_ns"].is_not_null().to_numpy()
    moving = Intervals.union(ends - calls["transfer_ns"].fill_null(0).to_numpy(), ends)
    # Collectives in no step are not among the calls, and their time stays unsplit too.
    unknown = Intervals.union(starts[~is_known], ends[~is_known]) | (
        Intervals.of(segments) - Intervals.union(starts, ends)
    )
    return _in_states(segments, split_communication(exposed, moving, unknown))


def _in_states(segments: pl.DataFrame, by_state: dict[str, Stretches]) -> pl.DataFrame:
    """The parts of `segments` that each state has, in time order."""
    joined = Stretches.joined(list(by_state.values()))
    states = np.repeat(np.arange(len(by_state)), [len(one.rows) for one in by_state.values()])
    order = np.argsort(joined.starts)
    return segments[joined.rows[order]].with_columns(
        start_ns=joined.starts[order],
        duration_ns=joined.lengths[order],
        state=pl.Series(list(by_state), dtype=segments["state"].dtype).gather(states[order]),
    )


def _summed(segments: pl.DataFrame) -> pl.DataFrame:
    """Each step's `transfer`, its waiting in `fused` kernels, and its other `waiting`."""
    time, waits = pl.col("duration_ns"), pl.col("state") == "waiting"
    is_fused = pl.col("cause").eq_missing(FUSED)
    return segments.group_by(_STEP).agg(
        transfer=time.filter(pl.col("state") == "transfer").sum(),
        waiting=time.filter(waits & ~is_fused).sum(),
        fused=time.filter(waits & is_fused).sum(),
    )


def _shared_out(reported: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Split `unsplit_ns` of profiles that have only totals, in the proportions of their calls."""
    duration, transfer = pl.col("duration_ns"), pl.col("transfer_ns")
    shares = calls.group_by(*CAPTURE, pl.col("step").replace(NO_STEP, None)).agg(
        known=duration.filter(transfer.is_not_null()).sum() / duration.sum(),
        moving=transfer.sum() / duration.sum(),
    )
    known, moving = (
        (pl.col("unsplit_ns") * pl.col(share).fill_nan(0)).round().cast(pl.Int64)
        for share in ("known", "moving")
    )
    rows = reported.join(shares, _STEP, nulls_equal=True)
    return rows.select(*_STEP, transfer=moving, waiting=known - moving)
