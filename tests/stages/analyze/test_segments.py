from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.analyze.breakdown import BREAKDOWN_STAGE
from stages.analyze.clock_skew import CLOCK_SKEW_STAGE
from stages.analyze.communication import COMMUNICATION
from stages.analyze.segments import OWN_ACCOUNT
from stages.model.tables.account import CLOCK_SKEW, MOVES, OWN_STEP_TIME, SEGMENTS, STATES
from stages.model.tables.analysis import BREAKDOWN, REPORTED_BREAKDOWN
from stages.model.tables.communication import (
    COLLECTIVE_TIMES,
    COLLECTIVES,
    REPORTED_LINKS,
    REPORTED_TIMES,
    TRANSFERS,
)
from stages.model.tables.device import KERNELS
from stages.model.tables.host import STEPS
from tests.stages.analyze.test_breakdown import kernel
from tests.support import context_of, frame, through, with_kinds


def rows_of(table, rows):
    return table.conform(pl.DataFrame(list(rows), infer_schema_length=None))


def marks(*spans, on="host"):
    """From (step, start, end)."""
    rows = ({"step": n, "start_ns": a, "duration_ns": b - a, "marked_on": on} for n, a, b in spans)
    return rows_of(STEPS, rows)


def accounted(*kernels, steps=None, more=None, context=None):
    rows = rows_of(KERNELS, ({"kernel_id": n, **one} for n, one in enumerate(kernels)))
    collectives = rows.filter(role="collective").with_columns(collective_id=pl.int_range(pl.len()))
    tables = {
        KERNELS: with_kinds(rows),
        COLLECTIVES: COLLECTIVES.conform(collectives),
        **(more or {}),
    }
    tables[STEPS] = STEPS.empty() if steps is None else steps
    communication = () if MOVES in tables else (COMMUNICATION,)
    parts = (CLOCK_SKEW_STAGE, *BREAKDOWN_STAGE, *communication, *OWN_ACCOUNT)
    return through(parts, tables, context)


def listed(tables, *names):
    end = pl.col("start_ns") + pl.col("duration_ns")
    return tables[SEGMENTS].select("start_ns", end.alias("end"), *names).rows()


@pytest.mark.parametrize(
    ("computing_ns", "expected"), [(21, ("events", 20, 80)), (70, ("reported", 70, 30))]
)
def test_what_a_trimmed_kernel_list_lacks_is_no_idle_time(computing_ns, expected):
    totals = {"device": 0, "step": 1, "computing_ns": computing_ns, "free_ns": 100 - computing_ns}

    tables = accounted(
        kernel("A", 0, 10, step=1),
        kernel("B", 90, 100, step=1),
        more={REPORTED_BREAKDOWN: rows_of(REPORTED_BREAKDOWN, [totals])},
    )

    assert tables[OWN_STEP_TIME].select("source", "computing_ns", "idle_ns").rows() == [expected]
    assert tables[SEGMENTS].is_empty() == (expected[0] == "reported")


@pytest.mark.parametrize(("last_start", "host_ns"), [(100, 3), (10_000, None)])
def test_the_hosts_part_is_unknown_if_hardly_any_gap_ends_with_a_known_launch(last_start, host_ns):
    tables = accounted(
        kernel("A", 0, 10),
        kernel("B", 15, 20, launch_ns=13),
        kernel("C", last_start, last_start + 10),
    )

    assert tables[OWN_STEP_TIME]["idle_host_ns"].item() == host_ns
    assert tables[SEGMENTS].filter(cause="host")["duration_ns"].sum() == (host_ns or 0)


def test_a_gap_belongs_to_the_step_of_the_kernel_that_ends_it():
    tables = accounted(
        kernel("A", 10, 20, step=1, launch_ns=4),
        kernel("B", 80, 90, step=2, launch_ns=75),
        steps=marks((1, 0, 50), (2, 50, 100)),
    )

    assert listed(tables, "step", "state", "cause", "kernel_id") == [
        (0, 4, 1, "idle", "host", 0),
        (4, 10, 1, "idle", None, 0),
        (10, 20, 1, "computing", None, 0),
        (20, 75, 2, "idle", "host", 1),
        (75, 80, 2, "idle", None, 1),
        (80, 90, 2, "computing", None, 1),
        (90, 100, 2, "idle", "host", None),
    ]
    assert tables[OWN_STEP_TIME].select("step", "step_ns", "idle_ns", "idle_host_ns").rows() == [
        (1, 20, 10, 4),
        (2, 80, 70, 65),
    ]


def test_with_no_launch_times_the_host_s_share_is_unknown_and_not_zero():
    tables = accounted(kernel("A", 0, 10), kernel("A", 30, 40))

    assert tables[OWN_STEP_TIME].select("step", "idle_ns", "idle_host_ns").rows() == [
        (None, 20, None)
    ]


def test_steps_with_no_kernel_keep_their_marked_time():
    tables = accounted(
        kernel("A", 0, 10, step=1),
        kernel("A", 90, 100, step=4),
        steps=marks((1, 0, 20), (2, 20, 50), (3, 50, 70), (4, 70, 100), (5, 100, 101)),
    )

    assert tables[OWN_STEP_TIME].select("step", "step_ns").rows() == [
        (1, 10),
        (2, 30),
        (3, 20),
        (4, 40),
    ]


def test_a_pause_of_the_capture_is_not_idle_time():
    tables = accounted(
        kernel("A", 0, 10, step=1),
        kernel("A", 905, 910, step=7),
        steps=marks((1, 0, 20), (7, 900, 910)),
    )

    assert tables[OWN_STEP_TIME].select("step", "step_ns").rows() == [(1, 20), (7, 10)]


def test_kernels_before_the_first_step_are_counted_apart():
    context = context_of()

    tables = accounted(
        kernel("Warm", 0, 10),
        kernel("Late", 45, 60),
        kernel("A", 70, 80, step=1),
        steps=marks((1, 50, 80)),
        context=context,
    )

    assert tables[OWN_STEP_TIME].select("step_ns", "computing_ns").rows() == [(30, 20)]
    assert [(one.kind, one.count) for one in context.problems.listed()] == [
        ("kernels_outside_steps", 1)
    ]


def link_task(name, start, end, plane=0, collective=0, **columns):
    times = {"start_ns": start, "duration_ns": end - start}
    link = {"transport": "SDMA", "link": "HCCS", "size_bytes": 8}
    return {"device": 0, "collective_id": collective, "name": name, "plane": plane} | (
        times | link | columns
    )


def test_link_tasks_on_any_plane_are_the_transfer_and_computing_hides_both():
    tasks = [
        link_task("Notify_Wait", 0, 60),
        link_task("Memcpy", 60, 70),
        link_task("Memcpy", 30, 40, plane=1),
        link_task("Memcpy", 65, 80, plane=1),
    ]

    tables = accounted(
        kernel("hcom_allReduce__1_0_1", 0, 80),
        kernel("Add", 0, 35),
        more={TRANSFERS: rows_of(TRANSFERS, tasks)},
    )

    assert listed(tables, "state") == [
        (0, 35, "computing"),
        (35, 40, "transfer"),
        (40, 60, "waiting"),
        (60, 80, "transfer"),
    ]
    assert tables[COLLECTIVE_TIMES]["transfer_ns"].to_list() == [30]


def test_a_collective_that_only_waits_may_be_receiving():
    tasks = [link_task("Notify_Wait", 0, 70), link_task("Memcpy", 70, 80, link="ON_CHIP")]

    tables = accounted(
        kernel("hcom_receive__1_0_1", 0, 80), more={TRANSFERS: rows_of(TRANSFERS, tasks)}
    )

    assert listed(tables, "state") == [(0, 80, "unsplit")]


def summaries(**times):
    """Three links that work side by side, the busiest for half of the summed time."""
    links = {"link": ["HCCS", "HCCS", "HCCS", "LOCAL"], "transit_ns": [30, 15, 15, 500]}
    return {
        REPORTED_TIMES: frame(REPORTED_TIMES, device=[0], collective_id=[0], **times),
        REPORTED_LINKS: frame(REPORTED_LINKS, device=[0] * 4, **links),
    }


def test_a_summary_with_no_transit_time_still_tells_the_transfer_by_its_links():
    more = summaries(transit_ns=[0], sdma_ns=[60])

    tables = accounted(kernel("hcom_allGather__1_0_1", 0, 100), more=more)

    assert listed(tables, "state") == [(0, 70, "waiting"), (70, 100, "transfer")]


def test_a_summary_of_zeros_is_no_evidence():
    more = summaries(transit_ns=[0], sdma_ns=[0])

    tables = accounted(kernel("hcom_allGather__1_0_1", 0, 100), more=more)

    assert listed(tables, "state") == [(0, 100, "unsplit")]


def test_a_profile_with_totals_alone_has_step_time_but_no_segments():
    totals = {"computing_ns": [500], "not_overlapped_ns": [100], "free_ns": [7]}
    spans = {"collective_id": [0, 1], "start_ns": [0, 200], "duration_ns": [150, 50]}
    more = summaries(transit_ns=[0], sdma_ns=[60]) | {
        REPORTED_BREAKDOWN: frame(REPORTED_BREAKDOWN, device=[0], **totals),
        COLLECTIVES: frame(COLLECTIVES, device=[0, 0], **spans),
    }

    tables = accounted(more=more)

    # Half of the collectives' 200 ns is exposed: of 30 moving, 120 waiting and 50 unknown.
    figures = tables[OWN_STEP_TIME].select("step_ns", *(f"{state}_ns" for state in STATES))
    assert figures.rows() == [(607, 500, 15, 60, 25, 7)]
    assert tables[SEGMENTS].is_empty()


def test_a_device_clock_that_is_behind_does_not_make_launch_latency_the_host_s_fault():
    context = context_of()
    kernels = [
        kernel("A", 0, 10, launch_ns=40),
        kernel("A", 100, 110, launch_ns=130),
        kernel("A", 200, 210, launch_ns=235),
    ]

    tables = accounted(*kernels, context=context)

    assert tables[CLOCK_SKEW].rows() == [(0, 40, 3)]
    assert tables[OWN_STEP_TIME].select("idle_ns", "idle_host_ns").rows() == [(180, 165)]
    assert tables[BREAKDOWN]["idle_host_ns"].to_list() == [165]
    assert [one.kind for one in context.problems.listed()] == ["clock_skew"]


def test_one_mismatched_launch_is_no_skew():
    sound = [kernel("A", 100 * n + 5, 100 * n + 50, launch_ns=100 * n) for n in range(30)]
    context = context_of()

    tables = accounted(*sound, kernel("A", 4000, 4010, launch_ns=10**9), context=context)

    assert tables[CLOCK_SKEW].is_empty()
    assert [one.kind for one in context.problems.listed()] == ["kernels_before_launch"]


@st.composite
def kernels_and_moves(draw):
    kernels, moves = [], []
    for number in range(draw(st.integers(1, 12))):
        start, length = draw(st.integers(0, 150)), draw(st.integers(0, 40))
        name = draw(st.sampled_from(["MatMul", "Add", "TensorMove", "hcom_allReduce__1_0_1"]))
        launch = draw(st.none() | st.integers(start - 30, start))
        step, stream = draw(st.sampled_from([1, 2, 4, None])), draw(st.integers(1, 2))
        kernels.append(
            kernel(name, start, start + length, step=step, launch_ns=launch, stream=stream)
        )
        if name.startswith("hcom") and draw(st.booleans()):
            moving = draw(st.integers(0, length))
            moves.append((number, start + length - moving, moving))
    return kernels, moves


def state_at(time, kernels, moves):
    running = [n for n, k in enumerate(kernels) if 0 <= time - k["start_ns"] < k["duration_ns"]]
    if any(kernels[n]["role"] == "compute" for n in running):
        return "computing"
    if any(0 <= time - start < length for _, start, length in moves):
        return "transfer"
    if set(running) - {number for number, _, _ in moves}:
        return "unsplit"
    return "waiting" if running else "idle"


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(kernels_and_moves())
def test_segments_never_overlap_and_sum_to_the_step_exactly(drawn):
    kernels, moves = drawn
    steps = marks((1, 10, 50), (2, 50, 90), (3, 90, 120), (4, 120, 160))
    names = ("kernel_id", "start_ns", "duration_ns")
    moved = rows_of(MOVES, ({"device": 0, **dict(zip(names, one, strict=True))} for one in moves))

    tables = accounted(*kernels, steps=steps, more={MOVES: moved})

    segments = listed(tables, "step", "state")
    assert all(start < end for start, end, _, _ in segments)
    assert [one[1] for one in segments[:-1]] == [one[0] for one in segments[1:]]
    sums = Counter()
    for start, end, step, state in segments:
        assert {state_at(time, kernels, moves) for time in range(start, end)} == {state}
        sums[step, f"{state}_ns"] += end - start
        sums[step, "step_ns"] += end - start
    figures = ["step_ns", *(f"{state}_ns" for state in STATES)]
    rows = tables[OWN_STEP_TIME].to_dicts()
    assert {(row["step"], name): row[name] for row in rows for name in figures if row[name]} == sums
    if segments and all(one["step"] for one in kernels):
        assert segments[0][0] <= min(one["start_ns"] for one in kernels)
        vendor = tables[BREAKDOWN].select("step", "computing_ns", "not_overlapped_ns").rows()
        for step, computing_ns, exposed_ns in vendor:
            assert sums[step, "computing_ns"] == computing_ns
            assert sum(sums[step, f"{state}_ns"] for state in STATES[1:4]) == exposed_ns
