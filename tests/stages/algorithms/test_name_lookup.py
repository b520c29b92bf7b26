import numpy as np
import polars as pl
import pytest

from stages.algorithms.name_lookup import NameLookup


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64, np.int64])
@pytest.mark.parametrize("more", [{}, {1 << 40: "hashed"}])
def test_a_number_with_no_name_is_printed_in_short_and_long_columns(repeats, dtype, more):
    lookup = NameLookup.of_enum({1: "one", 7: "seven"} | more)
    numbers = np.tile(np.array([7, 0, 1, 3, 8, 65535], dtype), repeats)
    assert lookup.of(numbers).to_list() == ["seven", "0", "one", "3", "8", "65535"] * repeats


def test_an_empty_lookup_knows_no_number():
    assert NameLookup.of_enum({}).get(np.zeros(5000, np.uint16)).null_count() == 5000


def test_the_last_name_of_a_key_counts():
    keys = np.array([2**63 + 1, 5, 2**63 + 1], np.uint64)
    lookup = NameLookup.of_pairs(pl.DataFrame({"key": keys, "name": ["old", "five", "new"]}))

    assert lookup.of(keys).to_list() == ["new", "five", "new"]
