import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.algorithms.intervals import Intervals

EPOCH = 1_736_408_883_704_643_212
spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=8)


def build(pairs):
    return Intervals.union([EPOCH + a for a, _ in pairs], [EPOCH + b for _, b in pairs])


def listed(intervals):
    return list(zip(intervals.starts - EPOCH, intervals.ends - EPOCH, strict=True))


def moments(pairs):
    return {moment for start, end in pairs for moment in range(start, end)}


def test_nested_and_touching_intervals_merge():
    merged = build([(30, 40), (0, 10), (2, 3), (10, 15), (20, 20)])

    assert listed(merged) == [(0, 15), (30, 40)]
    assert merged.length == 25


def test_rows_with_no_time_cover_nothing():
    rows = pl.DataFrame({"start_ns": [None, 5, 7], "duration_ns": [3, None, 2]})

    assert Intervals.of(rows).length == 2


@given(spans, spans)
@settings(derandomize=True, deadline=None)
def test_algebra_agrees_with_sets_of_moments(left, right):
    a, b, first, second = build(left), build(right), moments(left), moments(right)

    for result, expected in (
        (a | b, first | second),
        (a & b, first & second),
        (a - b, first - second),
    ):
        assert moments(listed(result)) == expected
        assert result.length == len(expected)
        assert (result.starts[1:] > result.ends[:-1]).all()
        assert (result.ends > result.starts).all()
    windows = np.array(right, np.int64).reshape(-1, 2) + EPOCH
    assert list(a.covered(*windows.T)) == [len(first & moments([one])) for one in right]
