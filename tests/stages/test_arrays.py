"""The fast column routines agree with the plain ways to do the same."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.arrays import Intervals, occurrence, order_by, scaled_round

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
    intervals = Intervals(np.array(groups, np.int64), begins, begins + 5)

    def plain(group, time):
        begun = [row for row, own in enumerate(groups) if own == group and begins[row] < time]
        return begun[-1] if begun and time <= begins[begun[-1]] + 5 else -1

    found = intervals.holding(*np.array(queries, np.int64).reshape(-1, 2).T, "right")

    assert found.tolist() == [plain(*query) for query in queries]


def test_ties_round_as_printf_does():
    values = np.arange(-5000, 50_000, 5) / 10_000

    assert (scaled_round(values, 1000) / 1000).tolist() == [float(f"{one:.3f}") for one in values]
