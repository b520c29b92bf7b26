"""Matches the collective calls of the chosen steps across ranks, as the cluster analysis does."""

import numpy as np
import polars as pl

from pipeline.table import STREAMING, Scans
from stages.cluster.job_batches import BATCH_COLLECTIVES, CAPTURE, Jobs
from stages.cluster.match_collectives import match
from stages.cluster.waits import split_waits
from stages.model.tables.rank_summary import CAPTURES, DEVICE_STEPS

MATCH_COLUMNS = dict.fromkeys(("call", "collective", "last", "wait_ns", "lead_ns"), pl.Int64)


def matched_calls(scans: Scans, job: int, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The collective calls with their matches on other ranks, and each device's clock offset.

    `call` numbers them, `collective` and `last` are as in `Matches` and `Waits`, and `lead_ns` is
    how long after `last` the call began.
    """
    no_rows = steps.clear()
    no_calls = no_rows.select(*CAPTURE, "start_ns", duration_ns="step_ns")
    no_calls = no_calls.hstack(pl.DataFrame(schema=MATCH_COLUMNS))
    no_offsets = no_rows.select(*CAPTURE, "step", offset_ns="step_ns")
    if steps.n_unique(CAPTURE) == 1:
        return no_calls, no_offsets
    found, offsets = [no_calls], [no_offsets]
    numbers = steps["step"].unique()
    wanted = pl.col("step").is_in([*numbers, *(numbers - 1)])
    device_steps = scans[DEVICE_STEPS].filter(wanted).collect(engine=STREAMING)
    jobs, first = Jobs(scans, device_steps, scans[CAPTURES].collect()), 0
    for _, batch in jobs.batches(BATCH_COLLECTIVES, [job]):
        matches = match(batch)
        waits = split_waits(batch, matches)
        calls = batch.rank_steps.select(CAPTURE)[batch.rank_step].with_columns(
            start_ns=batch.start,
            duration_ns=batch.duration,
            call=first + np.arange(len(batch.start)),
            collective=first + pl.Series(matches.collective).replace(-1, None),
            last=first + pl.Series(waits.last).replace(-1, None),
            wait_ns=waits.wait,
            lead_ns=waits.start - waits.start[waits.last],
        )
        first += max(len(calls), int(matches.collective.max()) + 1)
        found.append(calls.join(steps, CAPTURE, "semi"))
        offset_ns = matches.clocks.offset[batch.rank_of_rank_step]
        offsets.append(batch.rank_steps.select(*CAPTURE, "step", offset_ns=offset_ns))
    return pl.concat(found), pl.concat(offsets)
