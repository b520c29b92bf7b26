"""A spilled table reads as the frame that it was, and windows keep its rows and their order."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from pipeline.windows import Windows
from tests.support import context_of

FRAME = pl.DataFrame(
    {
        "signed": [-129, None, 2**40, 0, 7, 7],
        "unsigned": pl.Series([2**64 - 1, 1, 255, 128, None, 0], dtype=pl.UInt64),
        "same": [5] * 6,
        "text": pl.Series(["b", None, "a", "a", "a", "a"], dtype=TEXT),
        "nothing": pl.Series([None] * 6, dtype=TEXT),
        "real": [0.5, float("nan"), None, -0.0, 1.0, 1.0],
        "flag": [True, None, False, True, True, True],
        "words": pl.Series([["x"], [], None, ["y", "x"], ["x"], []], dtype=pl.List(TEXT)),
    }
)
quick = settings(
    max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("size", [1, 2, 6, 10_000])
def test_every_type_comes_back(tmp_path, size):
    rows = Windows(context_of(), size, tmp_path).spill(FRAME)

    assert bool(rows.files()) == (size < 10_000)
    assert_frame_equal(rows.read(), FRAME)
    assert_frame_equal(rows.between(1, 4).read(), FRAME[1:4])
    assert_frame_equal(rows.between(6, 9).read(), FRAME.clear())
    assert set(rows.distinct("text")) == {"a", "b", None}


def test_text_with_many_distinct_values_comes_back(tmp_path):
    frame = pl.DataFrame({"name": [f"kernel {n}" for n in range(5000)]}, {"name": TEXT})[::3]

    assert_frame_equal(Windows(context_of(), 5000, tmp_path).spill(frame).read(), frame)


def test_another_process_reads_the_text_of_a_handle(tmp_path):
    rows = Windows(context_of(), 2, tmp_path).spill(FRAME)
    program = "import pickle, sys; print(*pickle.load(sys.stdin.buffer).read()['text'])"

    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(rows))

    assert printed.split() == [b"b", b"None", b"a", b"a", b"a", b"a"]


@quick
@given(keys=st.lists(st.none() | st.integers(-3, 9), max_size=30), size=st.integers(1, 12))
def test_windows_of_keys_part_no_key_and_sort_stably(tmp_path, keys, size):
    windows = Windows(context_of(), size, tmp_path)
    frame = pl.DataFrame({"key": keys}, {"key": pl.Int64})
    rows = windows.spill(frame).with_row_numbers("row")

    found = [set(one.read()["key"]) for (one,) in windows.by_key((rows, pl.col("key")))]

    assert sum(map(len, found)) == len(set(keys))
    expected = frame.with_columns(row=np.arange(len(keys))).sort("key", "row")
    assert_frame_equal(windows.sort(rows, pl.col("key")).read(), expected)


def test_rows_in_key_order_are_not_written_again(tmp_path):
    windows = Windows(context_of(), 100, tmp_path)
    rows = windows.spill(pl.DataFrame({"key": np.arange(1000)}))

    found = [one for (one,) in windows.by_key((rows, pl.col("key")))]

    assert max(one.height for one in found) <= 110
    assert Spilled.concat(found).files() == rows.files() == set(tmp_path.iterdir())


@quick
@given(numbers=st.lists(st.integers(-1, 4) | st.integers(-1, 99), max_size=12))
def test_take_gives_the_rows_asked_for_and_nulls_for_none(tmp_path, numbers):
    rows = Windows(context_of(), 7, tmp_path).spill(pl.DataFrame({"twice": np.arange(100) * 2}))

    taken = rows.take(np.array(numbers, np.int32))

    assert taken["twice"].to_list() == [None if one < 0 else 2 * one for one in numbers]
