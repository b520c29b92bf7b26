"""The fast column routines agree with the plain ways to do the same."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.algorithms.arrays import (
    HashIndex,
    SpanIndex,
    filled,
    filtered,
    first_from,
    is_known,
    is_one_of,
    next_rows,
    occurrence,
    order_by,
    scaled_round,
    search,
    with_values,
)

seeded = settings(max_examples=200, derandomize=True, deadline=None)
small, huge = st.integers(-2, 2), st.integers(-(2**63), 2**63 - 1)


@seeded
@given(st.lists(st.tuples(small, small | huge, small), max_size=30))
def test_order_by_is_a_stable_sort(rows):
    columns = np.array(rows, np.int64).reshape(-1, 3).T

    assert order_by(*columns).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@seeded
@given(st.lists(small, max_size=20))
def test_occurrence_counts_earlier_equal_keys(keys):
    expected = [keys[:row].count(key) for row, key in enumerate(keys)]

    assert occurrence(np.array(keys, np.int64)).tolist() == expected


@seeded
@given(st.lists(small, max_size=8), st.lists(st.tuples(small, st.integers(-1, 30)), max_size=8))
def test_a_time_is_held_by_its_own_groups_interval(groups, queries):
    begins = 3 * np.arange(len(groups))
    intervals = SpanIndex(np.array(groups, np.int64), begins, begins + 5)

    def plain(group, time):
        begun = [row for row, own in enumerate(groups) if own == group and begins[row] < time]
        return begun[-1] if begun and time <= begins[begun[-1]] + 5 else -1

    found = intervals.holding(*np.array(queries, np.int64).reshape(-1, 2).T, "right")

    assert found.tolist() == [plain(*query) for query in queries]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_of_many_keys_agrees_with_numpy(side):
    random = np.random.default_rng(0)
    ordered, keys = np.sort(random.integers(-99, 99, 300)), random.integers(-120, 120, 50_000)

    assert np.array_equal(search(ordered, keys, side), np.searchsorted(ordered, keys, side))
    assert not search(ordered[:0], keys, side).any()


def test_first_from_takes_the_earliest_row_of_the_key_that_is_not_too_early():
    keys, times = np.array([1, 2, 1, 1]), np.array([30, 5, 10, 20])

    found = first_from(keys, times, np.array([1, 1, 1, 2, 0]), np.array([10, 11, 31, 0, 0]))

    assert found.tolist() == [2, 3, -1, 1, -1]


def test_keys_that_share_a_hash_slot_are_all_found():
    known = np.unique(np.random.default_rng(0).integers(1, 2**64, 5000, np.uint64))

    rows = HashIndex(known).find(np.append(known[::-1], np.uint64(0)))

    assert rows.tolist() == [*reversed(range(5000)), -1]


def test_ties_round_as_printf_does():
    values = np.arange(-5000, 50_000, 5) / 10_000

    assert (scaled_round(values, 1000) / 1000).tolist() == [float(f"{one:.3f}") for one in values]


@seeded
@given(st.lists(st.tuples(small, small), max_size=30))
def test_next_rows_finds_the_next_with_the_same_keys(rows):
    expected = [
        rows.index(key, n + 1) if key in rows[n + 1 :] else -1 for n, key in enumerate(rows)
    ]

    assert next_rows(*np.array(rows, np.int64).reshape(-1, 2).T).tolist() == expected


@pytest.mark.parametrize("repeats", [0, 1, 10_000])
def test_nulls_are_filled_and_match_nothing_in_short_and_long_columns(repeats):
    names = pl.Series(["a", None, "b", "c"] * repeats, dtype=pl.Categorical())
    numbers = pl.Series([1, None, 3, 4] * repeats, dtype=pl.Int64)
    rows = pl.DataFrame({"name": names, "number": numbers})

    assert filled(numbers, -1).tolist() == [1, -1, 3, 4] * repeats
    assert is_known(names).tolist() == [True, False, True, True] * repeats
    assert is_one_of(names, "a", "c", "absent").tolist() == [True, False, False, True] * repeats
    assert filtered(rows, names != "a").rows() == [("b", 3), ("c", 4)] * repeats


def test_with_values_replaces_and_adds_columns_of_a_copy():
    rows = pl.DataFrame({"a": [1, 2], "b": [3, 4]})

    changed = with_values(rows, c=np.array([5, 6]), a=rows["b"])

    assert changed.rows() == [(3, 3, 5), (4, 4, 6)]
    assert rows.to_dict(as_series=False) == {"a": [1, 2], "b": [3, 4]}
