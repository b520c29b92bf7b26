import polars as pl
import pytest

from pipeline.table import TEXT, Column, Table

TABLE = Table("t", "A row.", [Column("a", pl.Int64), Column("b", TEXT), Column("c", pl.Int32)])


def test_conform_casts_orders_fills_and_drops():
    frame = TABLE.conform(pl.DataFrame({"extra": [0, 0], "b": ["x", "y"], "a": [1, 2]}))

    assert TABLE.check(frame, "stage").rows() == [(1, "x", None), (2, "y", None)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.cast({"a": pl.Int32}), r"\(a\)"),
        (lambda frame: frame.select("c", "b", "a"), "their order"),
        (pl.DataFrame.lazy, "as a LazyFrame"),
    ],
)
def test_check_names_what_differs(change, message):
    with pytest.raises(TypeError, match=message):
        TABLE.check(change(TABLE.empty()), "stage")


def test_changing_an_empty_frame_in_place_leaves_the_next_one():
    TABLE.empty().drop_in_place("a")

    assert TABLE.empty().columns == ["a", "b", "c"]
