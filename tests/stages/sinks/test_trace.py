import json
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuflow
from pipeline.context import RunContext
from pipeline.errors import ConfigError
from pipeline.files import Files
from pipeline.profile import Summary
from pipeline.table import identify
from stages.model.tables.account import CLOCK_SKEW, SEGMENTS
from stages.model.tables.device import FREQUENCY, KERNELS
from stages.model.tables.host import API, OPS, STEPS
from stages.model.tables.ranges import RANGES
from stages.sinks.trace.trace_stage import TraceOptions, write_trace
from stages.sinks.trace.track_layout import disjoint_tracks, nesting_tracks
from stages.sinks.trace.write_timeline import LANE_TABLES
from tests.support import DATA, frame, needs_shared

T = 1_736_408_883_704_643_212
ODD_NAME = 'a "b"\n,"op_type":null \\ 算子'
TABLES = {
    CLOCK_SKEW: CLOCK_SKEW.empty(),
    STEPS: frame(STEPS, step=[1], start_ns=[T], duration_ns=[5000]),
    OPS: frame(
        OPS,
        op_id=[4],
        step=[1],
        thread=[2**40],
        name=["aten::mm"],
        start_ns=[T + 100],
        duration_ns=[50],
    ),
    API: frame(API, step=[2], thread=[7], name=["launch"], start_ns=[T + 200], duration_ns=[50]),
    KERNELS: frame(
        KERNELS,
        device=[0, 0, 0],
        stream=[3, 3, 3],
        step=[1, 2, 2],
        name=["MatMul", ODD_NAME, "Untimed"],
        start_ns=[T + 1001, T + 1500, None],
        duration_ns=[2003, 10, None],
        op_id=[4, None, None],
        launch_ns=[None, T + 210, None],
    ),
}


def trace_of(folder, tables, apart_ns=0, **options):
    """The trace of two ranks with the same rows. Those of rank 1 are `apart_ns` later."""

    def of_rank(rows, rank):
        later = rows.with_columns(pl.col("^(start|launch)_ns$") + rank * apart_ns)
        return identify(later, f"r{rank}", rank, None, False)

    scans = {
        table: pl.concat(of_rank(rows, rank) for rank in (0, 1)).lazy()
        for table, rows in (TABLES | tables).items()
    }
    profiles = [Summary(f"r{rank}", "path", "raw", rank, None, "done") for rank in (0, 1)]
    context = RunContext(profiles, files=Files(folder))
    write_trace(scans, TraceOptions(**options), context)
    (path,) = context.files.staged.values()
    return json.loads(path.read_bytes()), context.problems


def events_of(folder, **options):
    trace, _ = trace_of(folder, {}, **options)
    return trace["traceEvents"]


def test_times_are_exact_relative_numbers_and_names_survive(tmp_path):
    kernels = [e for e in events_of(tmp_path, ranks=1) if e.get("cat") == "kernel"]

    assert [(e["name"], e["ts"], e["dur"]) for e in kernels] == [
        ("MatMul", 1.001, 2.003),
        (ODD_NAME, 1.5, 0.01),
    ]
    assert kernels[0]["tid"] != kernels[1]["tid"]  # they overlap


def test_arrows_join_each_kernel_to_its_op_or_call_with_small_ids(tmp_path):
    events = events_of(tmp_path)

    names = {(e["pid"], e["tid"], e["ts"]): e["name"] for e in events if e["ph"] == "X"}
    arrows = {}
    for event in (e for e in events if e["ph"] in "sf"):
        arrows.setdefault(event["id"], []).append(names[event["pid"], event["tid"], event["ts"]])
    both = [["aten::mm", "MatMul"], ["launch", ODD_NAME]]
    assert arrows == dict(enumerate(both * 2, 1))
    assert max(e["tid"] for e in events) == 10


def test_device_events_move_onto_the_hosts_clock_and_keep_their_arrows(tmp_path):
    early = {"device": [0, 1], "start_ns": T + 60, "duration_ns": 5}
    tables = {
        KERNELS: frame(KERNELS, **early, name="MatMul", op_id=4),
        SEGMENTS: frame(SEGMENTS, **early, state="idle", cause=["host", None]),
        CLOCK_SKEW: frame(CLOCK_SKEW, device=[0], skew_ns=[70]),
    }

    trace, problems = trace_of(tmp_path, tables, ranks=0)

    events = trace["traceEvents"]
    assert [(e["name"], e["ts"]) for e in events if e["ph"] == "X"] == [
        *(("Step 1", 0), ("aten::mm", 0.1), ("launch", 0.2)),
        *(("idle: host", 0.13), ("MatMul", 0.13)),
        *(("idle", 0.06), ("MatMul", 0.06)),
    ]
    assert [e["ts"] for e in events if e["ph"] in "sf"] == [0.1, 0.13]
    assert trace["otherData"]["clock_skew"] == [
        {"profile": "Rank 0 (r0)", "device": 0, "moved_later_ns": 70}
    ]
    assert [(one.kind, one.count) for one in problems.listed()] == [("undrawn_arrows", 1)]


@needs_shared
def test_every_kernel_of_a_real_profile_with_skewed_clocks_has_its_arrow(tmp_path):
    npuflow.run({"stages": ["trace"]}, input=DATA / "raw/910b-l0-qwen/dump", output=tmp_path)

    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]

    arrow_ends = {(e["tid"], e["ts"]) for e in events if e["ph"] == "f"}
    kernels = {(e["tid"], e["ts"]) for e in events if e.get("cat") == "kernel"}
    assert len(kernels) == 3957
    assert kernels <= arrow_ends


def test_a_step_brings_what_it_launched(tmp_path):
    events = events_of(tmp_path, ranks=0, steps=2)

    assert [(e["name"], e["ts"]) for e in events if e["ph"] == "X"] == [
        ("launch", 0),
        (ODD_NAME, 1.3),
    ]


@pytest.mark.parametrize(("option", "present"), [("ranks", "0, 1"), ("steps", "1, 2")])
def test_an_unknown_choice_lists_those_present(tmp_path, option, present):
    with pytest.raises(ConfigError, match=f"9. Present: {present}"):
        events_of(tmp_path, **{option: [9]})


def test_calls_that_nest_stay_on_one_track():
    assert list(nesting_tracks(np.array([0, 0, 2, 5, 9]), np.array([10, 5, 3, 8, 12]))) == [
        0,
        0,
        0,
        0,
        1,
    ]


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(1, 12)), min_size=1, max_size=14))
@settings(derandomize=True, deadline=None)
def test_no_track_holds_slices_that_perfetto_would_misplace(pairs):
    spans = sorted(((a, a + d) for a, d in pairs), key=lambda span: (span[0], -span[1]))
    starts, ends = np.array(spans).T

    flat, calls = disjoint_tracks(starts, ends), nesting_tracks(starts, ends)

    assert flat.max() + 1 == max(sum(a <= t < b for a, b in spans) for t in starts)
    for i, j in combinations(range(len(spans)), 2):
        apart = ends[i] <= starts[j]
        assert flat[i] != flat[j] or apart
        assert calls[i] != calls[j] or apart or ends[j] <= ends[i]


def test_ranges_are_on_the_host_once_and_on_each_device_that_ran_them(tmp_path):
    runs = {"device": [0, 1], "device_start_ns": [T + 900, T + 950], "device_duration_ns": 7}
    ranges = frame(RANGES, **runs, range_id=1, name="forward", start_ns=T + 50, duration_ns=20)
    tables = {RANGES: ranges, CLOCK_SKEW: frame(CLOCK_SKEW, device=[0], skew_ns=[10])}

    trace, _ = trace_of(tmp_path, tables, ranks=0, lanes="ranges")

    drawn = [(e["ts"], e["dur"]) for e in trace["traceEvents"] if e.get("cat") == "range"]
    assert drawn == [(0.05, 0.02), (0.91, 0.007), (0.95, 0.007)]


def test_a_counter_begins_with_the_reading_that_held_and_ends_with_the_slices(tmp_path):
    times = [T - 900, T - 500, T + 2000, T + 9000]
    tables = {FREQUENCY: frame(FREQUENCY, device=0, time_ns=times, mhz=[1.0, 2.0, 3.0, 4.0])}

    trace, _ = trace_of(tmp_path, tables, ranks=0, lanes="counters")

    readings = [(e["ts"], e["args"]["value"]) for e in trace["traceEvents"] if e["ph"] == "C"]
    assert readings == [(0, 2), (2, 3)]


@pytest.mark.parametrize(("days", "days_drawn"), [(6, 6), (34, 0)])
def test_a_profile_of_weeks_later_begins_at_0_again(tmp_path, days, days_drawn):
    day_ns = 86_400 * 10**9

    trace, _ = trace_of(tmp_path, {}, apart_ns=days * day_ns)

    starts = [round(e["ts"] * 1000) for e in trace["traceEvents"] if e["name"] == "MatMul"]
    origins = [int(one["origin_ns"]) for one in trace["otherData"]["time_origin"]]
    assert starts == [1001, days_drawn * day_ns + 1001]
    assert origins == [T, T + (days - days_drawn) * day_ns]


@needs_shared
def test_the_stage_draws_every_lane_of_a_real_job_with_its_ranks_aligned(tmp_path):
    stage = {"trace": {"lanes": list(LANE_TABLES), "align": "offsets"}}
    npuflow.run({"stages": [stage]}, input=DATA / "exported/two-ranks/text/level1", output=tmp_path)

    trace = json.loads((tmp_path / "trace.json").read_bytes())

    events = trace["traceEvents"]
    assert {"finding", "path", "range", "transfer"} <= {e.get("cat") for e in events}
    origins = [int(one["origin_ns"]) for one in trace["otherData"]["time_origin"]]
    # Rank 1's device is 7,096 ns behind rank 0's, and the two skews are 23,936 and 11,132 ns.
    assert origins[1] - origins[0] == -7_096 + 23_936 - 11_132
