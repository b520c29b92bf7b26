import openpyxl
import polars as pl
from openpyxl.utils.escape import unescape

from stages.sinks.xlsx import workbook
from stages.sinks.xlsx.workbook import Sheet, SheetColumn, write_workbook


def written(path, values, style):
    sheet = Sheet(
        "Rows", pl.DataFrame({"x": values}), [SheetColumn("X", pl.col("x"), style)], "compare_x"
    )
    warnings = write_workbook(path / "book.xlsx", [sheet])
    page = openpyxl.load_workbook(path / "book.xlsx")["Rows"]
    return [cell for (cell,) in page.iter_rows()], warnings


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "007", "a<b>&amp;{}", " 算子 ", "http://a", "bell\x07\r", "_x0041_", "#N/A"]

    cells, _ = written(tmp_path, texts, "text")

    assert [unescape(cell.value) for cell in cells[2:]] == texts
    assert {cell.data_type for cell in cells[2:]} == {"s"}


def test_numbers_keep_their_value_and_unknown_is_blank(tmp_path):
    cells, _ = written(tmp_path, [1.23456789, None, float("inf"), 1e-9], "ratio")

    assert [cell.value for cell in cells[1:]] == ["X", 1.23456789, None, "INF", 1e-9]
    assert cells[2].number_format == "0.0000"


def test_a_cell_is_cut_to_excels_length(tmp_path):
    cells, _ = written(tmp_path, ["a" * 40_000, "\U00020000" * 20_000], "text")

    assert cells[2].value == "a" * 32_764 + "..."
    assert cells[3].value == "\U00020000" * 16_382 + "..."


def test_past_the_row_limit_it_says_so_and_points_to_the_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 5)

    cells, warnings = written(tmp_path, list(range(7)), "count")

    assert [cell.value for cell in cells[2:]] == [0, 1, 2]
    assert "first 3 of 7 rows" in cells[0].value
    assert "tables/compare_x/" in cells[0].value
    assert warnings == [f"Rows: {cells[0].value}"]


def test_a_sheet_of_long_texts_is_cut_before_it_outgrows_a_plain_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_BYTES", 10_000)

    cells, warnings = written(tmp_path, ["<" * 1000] * 5, "text")  # 4,000 bytes once escaped

    assert len(cells[2:]) == 2
    assert "first 2 of 5 rows" in warnings[0]
