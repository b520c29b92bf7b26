from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.stage import Options
from stages.model.tables.account import SEGMENTS
from stages.model.tables.communication import COLLECTIVES
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import MEMORY, OPS
from stages.model.tables.report import DEVICE_TOTALS, MEMORY_CURVES, TOTALS
from stages.model.tables.structure import STEP_LABELS
from stages.sinks.report.profile_totals import (
    CURVE_BINS,
    SHAPES_KEPT,
    device_totals,
    profile_totals,
)
from tests.support import context_of, frame
from tests.support.compare import kernels


def summed(tables):
    empty = {one: one.empty() for one in (KERNELS, COLLECTIVES, DEVICES, SEGMENTS, MEMORY)}
    labels = {STEP_LABELS: STEP_LABELS.empty()}
    tables, parts = empty | labels | tables, [DEVICE_TOTALS.empty()]
    for device in tables[KERNELS]["device"].unique().sort():
        own = {one: rows.filter(device=device) for one, rows in tables.items() if "device" in rows}
        parts += device_totals(
            own | labels, Options(), replace(context_of(), device=device)
        ).values()
    given = profile_totals(tables | {DEVICE_TOTALS: pl.concat(parts)}, Options(), context_of())
    return {table: table.check(rows, "report") for table, rows in given.items()}


def totals(tables, subject, *columns):
    return summed(tables)[TOTALS].filter(subject=subject).select(columns).rows()


def test_kernels_outside_the_steps_or_inside_a_collective_are_not_counted():
    ran = kernels(
        *(("Add", 0, 10), ("Add", 20, 30), ("Add", 60, 500), ("Add", 600, 7000)),
        step=[1, 2, None, 2],
        role=["compute", "compute", "compute", "in_collective"],
    )

    tables = {KERNELS: ran, SEGMENTS: frame(SEGMENTS, device=0, step=[1, 2])}

    figures = totals(tables, "kernel", "name", "count", "total_ns", "max_ns", "steps")

    assert figures == [("Add", 2, 40, 30, 2)]


def test_each_device_has_its_own_totals_and_chip():
    tables = {
        KERNELS: kernels(("Add", 0, 10), ("Add", 0, 20), device=[0, 1]),
        DEVICES: frame(DEVICES, device=[0, 1], chip=["one", "another"]),
    }

    assert totals(tables, "kernel", "device", "total_ns", "steps") == [(0, 10, 0), (1, 20, 0)]
    assert totals(tables, "device", "device", "name") == [(0, "one"), (1, "another")]


def test_only_the_longest_shapes_are_kept():
    count = SHAPES_KEPT + 5
    ran = kernels(*(("Mul", 0, n) for n in range(count)), input_shapes=list(map(str, range(count))))

    kept = totals({KERNELS: ran}, "shape", "total_ns")

    assert sorted(kept) == [(n,) for n in range(5, count)]


def test_a_gap_counts_for_the_kernel_that_ended_it_and_for_its_length():
    gaps = frame(
        SEGMENTS,
        device=0,
        state=["idle", "computing", "idle", "idle"],
        cause=["host", None, "host", "stream"],
        kernel_id=[1, 1, 2, 2],
        duration_ns=[9_999, 1, 4_000, 6_000],
    )
    tables = {KERNELS: kernels(("A", 0, 1), ("B", 0, 1), ("C", 0, 1)), SEGMENTS: gaps}

    assert totals(tables, "gap", "name", "total_ns") == [("B", 9_999), ("C", 10_000)]
    assert totals(tables, "gap_length", "name", "total_ns") == [("0", 9_999), ("1", 10_000)]


def test_host_ops_count_by_their_self_time():
    ops = frame(OPS, name=["step", "mm"], kind=["step", "op"], duration_ns=90, self_ns=[80, 10])

    assert totals({OPS: ops}, "op", "name", "total_ns") == [("mm", 10)]


def test_a_thinned_memory_curve_keeps_a_peak_of_one_reading_and_the_fall_after_it():
    levels = np.full(100_000, 5)
    levels[54_321] = 99
    memory = frame(
        MEMORY,
        device=0,
        kind="sample",
        component="framework",
        time_ns=1000 + np.arange(len(levels)),
        allocated_bytes=levels,
    )

    (curve,) = summed({MEMORY: memory.reverse()})[MEMORY_CURVES].to_dicts()

    peak = curve["values"].index(99)
    assert (curve["measure"], curve["peak_bytes"]) == ("allocated", 99)
    assert curve["times_ns"][peak] == 54_321
    assert curve["values"][peak + 1] == 5
    assert curve["times_ns"][peak + 1] - 54_321 < len(levels) / CURVE_BINS
    assert len(curve["values"]) <= 2 * CURVE_BINS + 1
    assert pl.Series(curve["times_ns"]).is_sorted()
