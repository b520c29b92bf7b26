"""Private tables come back as they were written, whatever a query asks of them."""

import polars as pl
import pytest

from pipeline.private_tables import scan_private, write_private
from pipeline.table import TEXT

ROWS = pl.DataFrame(
    {"number": range(50_000), "name": ["a", None, "b", "c"] * 12_500, "list": [[1, 2]] * 50_000},
    schema_overrides={"name": TEXT},
)
QUERIES = {
    "all": lambda rows: rows,
    "count": lambda rows: rows.select(pl.len()),
    "head": lambda rows: rows.head(40_001),
    "filter, then head": lambda rows: rows.filter(name="b").head(3),
    "head, then filter": lambda rows: rows.head(7).filter(name="b"),
    "filter by a column that is not chosen": lambda rows: rows.filter(name="c").select("number"),
    "count of a filter": lambda rows: rows.filter(name="c").select(pl.len()),
}


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_scan_of_several_files_is_the_rows_in_their_order(tmp_path, query, engine):
    paths = [tmp_path / name for name in ("first", "empty", "last")]
    write_private(paths[0], [ROWS[:5], ROWS[5:5], ROWS[5:40_000]])
    write_private(paths[1], [ROWS.clear()])
    write_private(paths[2], [ROWS[40_000:]])

    found = query(scan_private(paths, ROWS.schema)).collect(engine=engine)

    assert found.equals(query(ROWS))


def test_a_table_with_no_rows_has_no_file_and_keeps_its_schema(tmp_path):
    write_private(tmp_path / "table", [ROWS.clear()])

    assert not list(tmp_path.iterdir())
    assert scan_private([tmp_path / "table"], ROWS.schema).collect().schema == ROWS.schema
