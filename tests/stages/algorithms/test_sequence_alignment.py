import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.algorithms.sequence_alignment import WINDOW, align, matches

keys = st.lists(st.integers(0, 4), max_size=25).map(lambda one: np.array(one, np.int64))


def longest_common_length(a, b):
    row = [0] * (len(b) + 1)
    for key in a:
        above, row = row, [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if key == other else max(row[j], above[j + 1]))
    return row[-1]


def checked_count(a, b):
    left, right = matches(a, b)
    assert (a[left] == b[right]).all()
    assert (np.diff(left) > 0).all()
    assert (np.diff(right) > 0).all()
    assert [one.tolist() for one in matches(b, a)] == [right.tolist(), left.tolist()]
    return len(left)


def test_a_gap_lists_the_base_before_the_other_side():
    rows = align(np.array([1, 2, 3, 5]), np.array([0, 1, 4, 3])).rows()

    assert rows == [(None, 0), (0, 1), (1, None), (None, 2), (2, 3), (3, None)]


@given(keys, keys)
@settings(derandomize=True, max_examples=150, deadline=None)
def test_short_sequences_get_a_longest_match_whichever_comes_first(a, b):
    assert checked_count(a, b) == longest_common_length(a, b)
    rows = align(a, b)
    assert rows["base"].drop_nulls().to_list() == list(range(len(a)))
    assert rows["other"].drop_nulls().to_list() == list(range(len(b)))


def test_repeated_layers_stay_in_step_through_edits_on_both_sides():
    random = np.random.default_rng(0)
    layers = np.tile(random.integers(0, 20, 50), 600)
    in_a, in_b = random.random((2, len(layers))) > 0.01

    assert checked_count(layers[in_a], layers[in_b]) >= 0.999 * (in_a & in_b).sum()


@pytest.mark.parametrize("place", [0, 5000, 12_000])
def test_an_insertion_longer_than_any_window_is_stepped_over(place):
    random = np.random.default_rng(1)
    shared = random.integers(0, 20, 12_000)
    longer = np.insert(shared, place, random.integers(0, 20, 10 * WINDOW))

    assert checked_count(shared, longer) == len(shared)


def test_swapped_halves_that_no_window_spans_still_give_a_valid_match():
    a = np.repeat([0, 1], 5 * WINDOW)

    assert checked_count(a, a[::-1].copy()) >= WINDOW
