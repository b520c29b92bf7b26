import numpy as np
import polars as pl
import pytest

from stages.assemble.span_levels import SpanLevel


@pytest.mark.parametrize(("first", "expected"), [(False, [2, -1, 5, -1]), (True, [1, -1, 5, -1])])
def test_of_records_with_one_tick_the_order_of_the_file_decides(first, expected):
    level = SpanLevel(pl.DataFrame({"tick": [0, 100, 200]}), [])
    records = pl.DataFrame({"tick": [9, 3, 9, 3, 150, 201]})
    spans = np.array([0, 0, 0, 0, -1, 2])

    assert level.last_of(records, spans, first).tolist() == expected
