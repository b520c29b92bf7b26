"""How a capture's start and end make its first and last step unlike the steps between them.

The account gives the gap between two steps to the later one. So the first step holds only the
lead-in to its first kernel, and the last one holds a tail as well as its gap. Taken as they are,
those two would pass for variation between steps.
"""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.intervals import END, bounds
from stages.analyze.clock_skew import marks_on_device_clock, skew_of
from stages.model.tables.account import SEGMENTS
from stages.model.tables.compare_sums import CAPTURE_EDGES
from stages.model.tables.host import STEPS

SEGMENT_COLUMNS = ("step", "start_ns", "duration_ns", "state")
FROM_KERNELS = (pl.col("marked_on") == "device") & (pl.col("source") != "marks")
"""Picks the rows of `steps` that were inferred from kernels, and so begin and end with them."""


def capture_edges(tables: Tables, options: Options, context: Context) -> Tables:
    """For each stretch of recorded steps, the idle time that its edges add to its outer steps."""
    segments = tables[SEGMENTS].select(SEGMENT_COLUMNS)
    if not segments["step"].count():
        return {CAPTURE_EDGES: CAPTURE_EDGES.empty()}
    marks = marks_on_device_clock(tables[STEPS].remove(FROM_KERNELS), skew_of(tables))
    mark_ends = dict(marks.select("step", END).drop_nulls().iter_rows())
    starts, ends = bounds(segments)
    pauses = (np.flatnonzero(starts[1:] > ends[:-1]) + 1).tolist()
    rows = [
        row
        for first, last in zip([0, *pauses], [*pauses, None], strict=True)
        for row in _edges(segments[first:last], mark_ends)
    ]
    edges = pl.DataFrame(rows, {"step": pl.Int64, "edge_ns": pl.Int64}, orient="row")
    edges = edges.group_by("step").agg(pl.col("edge_ns").sum())
    return {CAPTURE_EDGES: CAPTURE_EDGES.conform(edges.with_columns(device=context.device))}


def _edges(segments: pl.DataFrame, mark_ends: dict[int, int]) -> list[tuple[int, int]]:
    """Pairs of step and edge time, for the first and the last step of one recorded stretch.

    The last step's edge is the idle time after its last kernel. The first step's is its lead-in,
    less the gap that it would have had if it had followed the last step.
    """
    busy = segments.filter(pl.col("state") != "idle")
    if busy.is_empty():
        return []
    starts, ends = bounds(busy)
    first_step, last_step = segments["step"][0], segments["step"][-1]
    lead_ns = starts[0] - segments["start_ns"][0]
    tail_ns = segments.tail(1).select(END).item() - ends[-1]
    if last_step in mark_ends:
        # A device that is still busy when the last mark ends would hide that much of the lead-in.
        gap_ns = max(lead_ns + mark_ends[last_step] - ends[-1], 0)
    else:
        steps = busy["step"].to_numpy()
        begins = np.flatnonzero(np.diff(np.maximum.accumulate(steps))) + 1
        gap_ns = (starts[begins] - ends[begins - 1]).sum() // max(len(begins), 1)
    return [(first_step, int(lead_ns - gap_ns)), (last_step, int(tail_ns))]
