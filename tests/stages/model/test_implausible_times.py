from pathlib import Path

import polars as pl
import pytest

from pipeline.problems import PROBLEMS, Problems
from stages.model.implausible_times import stated_span, within_capture
from stages.model.overlong_kernels import with_overruns_cut
from stages.model.tables.device import KERNELS
from stages.model.tables.statistics import OP_STATISTIC
from tests.support import tables_of
from tests.support.dumps import Dump

MS, SECOND, MINUTE = 10**6, 10**9, 60 * 10**9
BEGIN = 1_750_000_000 * SECOND
ONE_SECOND_CAPTURE = stated_span([(BEGIN, BEGIN + SECOND)])
HEALTHY = [(BEGIN + n * MS, MS) for n in range(20)]


def counted(problems):
    return {(one.kind, one.severity): one.count for one in problems.listed()}


def checked(events, span, **options):
    rows, problems = pl.DataFrame(events, ["start_ns", "duration_ns"], orient="row"), Problems()
    return within_capture(rows, span, Path("f"), problems, **options).rows(), counted(problems)


@pytest.mark.parametrize(
    ("span", "bits"), [(ONE_SECOND_CAPTURE, range(32, 63)), (None, range(42, 63))]
)
def test_flipped_bit_in_a_start_an_end_or_a_duration_is_damage(span, bits):
    for bit in bits:
        start, end, flip = BEGIN, BEGIN + MS, 1 << bit
        for event in [
            (start ^ flip, MS),
            (start, MS ^ flip),
            (start, (end ^ flip) - start),
            (start ^ flip, end - (start ^ flip)),
        ]:
            assert checked([*HEALTHY, event], span) == (HEALTHY, {("bad_time", "damage"): 1})


@pytest.mark.parametrize(
    ("span", "others"),
    [
        pytest.param(None, [(BEGIN, 31 * MINUTE)], id="hung collective"),
        pytest.param(stated_span([(BEGIN, BEGIN + 300 * MINUTE)]), [(BEGIN, 299 * MINUTE)]),
        pytest.param(ONE_SECOND_CAPTURE, [(BEGIN - 900 * MINUTE, MS)] * 5, id="earlier stage"),
        pytest.param(stated_span([(SECOND, 2 * SECOND)]), [], id="stated on another clock"),
        pytest.param(None, [(0, 0), (None, 5), (BEGIN, -1000), (BEGIN, -BEGIN)], id="no time"),
    ],
)
def test_events_that_can_be_right_stay(span, others):
    assert checked([*HEALTHY, *others], span) == ([*HEALTHY, *others], {})


def test_only_a_task_or_a_call_can_be_under_way_when_the_capture_begins():
    events = [(BEGIN - MINUTE, MINUTE + MS), *HEALTHY]

    assert checked(events, ONE_SECOND_CAPTURE, may_be_under_way=True) == (events, {})
    assert checked(events, ONE_SECOND_CAPTURE)[0] == HEALTHY


def cut(durations_ms, **columns):
    """Kernels that start 1 ms apart."""
    count, problems = len(durations_ms), Problems()
    rows = {
        "stream": [7] * count,
        "task_id": range(count),
        "role": "compute",
        "task_type": "AI_CORE",
        "start_ns": [BEGIN + n * MS for n in range(count)],
        "duration_ns": [duration * MS for duration in durations_ms],
    }
    rows = with_overruns_cut(pl.DataFrame(rows | columns), Path("f"), problems)
    return (rows["duration_ns"] // MS).to_list(), counted(problems)


def test_kernel_that_runs_over_later_ones_ends_where_the_next_of_its_stream_starts():
    found = cut([1600, 1, 1, 1, 1], stream=[7, 8, 7, 7, 7])

    assert found == ([2, 1, 1, 1, 1], {("overlong_kernels", "damage"): 1})


@pytest.mark.parametrize(
    ("durations_ms", "columns"),
    [
        pytest.param([1, 1, 1, 1600], {}, id="last of its stream"),
        pytest.param([50, 50, 50, 50], {}, id="starts stamped while waiting"),
        pytest.param([50, 1, 1, 1], {"stream": [7, 8, 8, 8]}, id="other stream"),
        pytest.param([50, 1, 1, 1], {"device": [0, 1, 1, 1]}, id="other device"),
        pytest.param([50, 1, 1, 1], {"task_id": [3] * 4}, id="one graph launch"),
        pytest.param([50, 1, 1, 1], {"role": "communication"}, id="sub-tasks"),
        pytest.param([9, 1, 1] * 4, {}, id="the stream's habit"),
    ],
)
def test_overlap_that_healthy_streams_have_is_no_damage(durations_ms, columns):
    assert cut(durations_ms, **columns) == (durations_ms, {})


def test_late_end_in_a_raw_dump_is_cut_to_the_next_start(tmp_path):
    dump = Dump()
    for task, end_tick in enumerate([1010, 500_000, 1210, 1310]):  # a tick is 10 ns
        dump.op(f"op{task}", task, 1000 + 100 * task, end_tick)

    tables = tables_of(dump.write(tmp_path), KERNELS, OP_STATISTIC)

    assert tables[KERNELS]["duration_ns"].to_list() == [100, 1000, 100, 100]
    assert tables[OP_STATISTIC]["total_ns"].sum() == 1300
    assert tables[PROBLEMS].filter(severity="damage")["kind"].to_list() == ["overlong_kernels"]
