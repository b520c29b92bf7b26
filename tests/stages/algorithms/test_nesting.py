from unittest.mock import patch

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.algorithms.nesting import holder_rows, parent_rows

SPANS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20), st.integers(0, 12)), max_size=25)


def as_frame(spans):
    schema = dict.fromkeys(["thread", "start_ns", "duration_ns"], pl.Int64)
    return pl.DataFrame(spans, schema, orient="row")


def place(spans, row):
    return spans[row][1], -spans[row][2], row


@settings(derandomize=True, deadline=None)
@given(SPANS)
def test_the_parent_is_the_latest_span_still_open(spans):
    def parent(child):
        thread, start, _ = spans[child]
        around = [
            row
            for row, (t, s, d) in enumerate(spans)
            if t == thread and s + d > start and place(spans, row) < place(spans, child)
        ]
        return max(around, key=lambda row: place(spans, row), default=-1)

    assert parent_rows(as_frame(spans)).tolist() == [parent(row) for row in range(len(spans))]


def test_a_span_holds_both_its_ends_on_its_own_thread():
    spans = as_frame([(1, 10, 10), (1, 12, 2)])
    threads, times = pl.Series([1, 1, 1, 1, 1, 2, 1]), pl.Series([10, 12, 14, 15, 21, 13, None])

    assert holder_rows(spans, threads, times).tolist() == [0, 1, 1, 0, -1, -1, -1]


@settings(derandomize=True, deadline=None)
@given(SPANS, st.lists(st.tuples(st.integers(0, 2), st.none() | st.integers(0, 35)), max_size=20))
def test_a_search_in_parts_of_time_finds_the_same_holders(spans, moments):
    asked = pl.DataFrame(moments, {"thread": pl.Int64, "time_ns": pl.Int64}, orient="row")
    at_once = holder_rows(as_frame(spans), *asked)

    with patch("stages.algorithms.nesting._ROWS_AT_ONCE", 3):
        assert holder_rows(as_frame(spans), *asked).tolist() == at_once.tolist()
