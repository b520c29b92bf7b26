"""Where in its step each collective lies, for the ranks that take their steps from this one."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import (
    Ints,
    filtered,
    is_known,
    is_one_of,
    nullable,
    with_values,
)
from stages.algorithms.intervals import END
from stages.analyze.row_lookup import by_device
from stages.analyze.structure.cut_sequence import NO_STEP
from stages.analyze.structure.step_sources import (
    FoundSteps,
    Sequences,
)
from stages.model.collective_names import POINT_TO_POINT
from stages.model.tables.structure import (
    STEP_CALLS,
)


def step_calls(collectives: pl.DataFrame, sequences: Sequences, own: FoundSteps) -> pl.DataFrame:
    """The rows of `step_calls`, with no `phase`. They do not depend on the other ranks' steps."""
    calls = collectives.select("device", "kernel_id", "group", "kind", "sequence", end_ns=END)
    is_shared = is_known(calls["kind"]) & ~is_one_of(calls["kind"], *POINT_TO_POINT)
    calls = filtered(calls, is_shared & is_known(calls["kernel_id"]) & is_known(calls["end_ns"]))
    parts = []
    for device, rows in by_device(calls).items():
        if (sequence := sequences.get(device)) is None:
            continue
        steps: Ints = own.steps[device]
        ids = sequence.kernels["kernel_id"].to_numpy()
        positions = sequence.by_row(np.arange(len(ids)))[
            np.searchsorted(ids, rows["kernel_id"].to_numpy())
        ]
        edges = np.flatnonzero(np.diff(steps, prepend=NO_STEP - 1, append=NO_STEP - 1))
        run = np.searchsorted(edges, positions, "right")
        parts.append(
            with_values(
                rows,
                step=nullable(steps[positions]).cast(pl.Int64),
                kernels_before=positions - edges[run - 1],
                kernels_after=edges[run] - positions - 1,
            )
        )
    if not parts:
        return STEP_CALLS.empty().drop("phase")
    return pl.concat(parts).with_columns(source=pl.lit(own.source, TEXT), is_open=False)
