import polars as pl
import pytest

from pipeline.run_cache import clearing_run_caches
from stages.algorithms.text_columns import each_distinct

_calls = []


def _with_suffix(names, suffix):
    _calls.append(sorted(names))
    return names + suffix


@pytest.mark.parametrize("repeats", [0, 1, 5000])
@pytest.mark.parametrize("names", [["b", None, "a", "b"], ["b", "a"], [None]])
def test_each_row_gets_the_result_of_its_text(names, repeats):
    found = each_distinct(pl.Series(names * repeats, dtype=pl.String), _with_suffix, "!")

    assert found.to_list() == [name and f"{name}!" for name in names] * repeats


def test_ranks_with_the_same_names_share_one_call_until_the_run_ends():
    with clearing_run_caches():
        _calls.clear()
        each_distinct(pl.Series(["x", "y"]), _with_suffix, "1")
        again = each_distinct(pl.Series(["y", None, "x", "y"]), _with_suffix, "1")
        other_suffix = each_distinct(pl.Series(["x", "y"]), _with_suffix, "2")
        other_names = each_distinct(pl.Series(["x", "z"]), _with_suffix, "1")
    each_distinct(pl.Series(["x", "y"]), _with_suffix, "1")

    assert again.to_list() == ["y1", None, "x1", "y1"]
    assert (other_suffix.to_list(), other_names.to_list()) == (["x2", "y2"], ["x1", "z1"])
    assert _calls == [["x", "y"], ["x", "y"], ["x", "z"], ["x", "y"]]


def test_function_that_captures_a_variable_is_not_cached():
    def suffixed(suffix):
        return each_distinct(pl.Series(["x"]), lambda names: names + suffix).item()

    assert [suffixed("1"), suffixed("2")] == ["x1", "x2"]
