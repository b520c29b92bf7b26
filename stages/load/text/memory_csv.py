"""operator_memory.csv, memory_record.csv and npu_module_mem.csv."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.csv_columns import RoundedTimesError, Sheet
from stages.load.spellings import memory_components

_TOTALS = {"allocated_bytes": "Allocated", "reserved_bytes": "Reserved", "active_bytes": "Active"}


def read_allocations(path: Path, problems: Problems) -> pl.DataFrame:
    sheet = Sheet(path, ["Allocation Time(us)"], problems)
    names = sheet.text("Name")
    is_cann = each_distinct(names, lambda name: name.str.starts_with("cann::"))
    rows = pl.DataFrame(
        {
            "name": names,
            "time_ns": _times(sheet, "Allocation Time(us)", problems),
            "release_ns": _times(sheet, "Release Time(us)", problems),
            "size_bytes": sheet.size_bytes("Size").abs(),
            **{name: sheet.size_bytes(f"Allocation Total {of}") for name, of in _TOTALS.items()},
        }
    )
    if not sheet.has("Release Time(us)"):
        rows = rows.with_columns(release_ns=pl.col("time_ns") + sheet.duration_ns("Duration(us)"))
    component = pl.when(is_cann).then(pl.lit("cann", TEXT)).otherwise(pl.lit("framework", TEXT))
    return _on_devices(rows.with_columns(component=component), sheet, "allocation", problems)


def read_samples(path: Path, problems: Problems) -> pl.DataFrame:
    sheet = Sheet(path, ["Timestamp(us)"], problems)
    rows = pl.DataFrame(
        {
            "component": memory_components(sheet.text("Component")),
            "time_ns": _times(sheet, "Timestamp(us)", problems),
            **{name: sheet.size_bytes(f"Total {of}") for name, of in _TOTALS.items()},
        }
    )
    return _on_devices(rows, sheet, "sample", problems)


def read_module_samples(path: Path, problems: Problems) -> pl.DataFrame:
    """What each module of CANN has reserved. Its `APP` and `GE` are not the allocators'."""
    sheet = Sheet(path, ["Timestamp(us)"], problems)
    columns = {
        "component": sheet.text("Component"),
        "time_ns": _times(sheet, "Timestamp(us)", problems),
        "reserved_bytes": sheet.size_bytes("Total Reserved"),
    }
    return _on_devices(pl.DataFrame(columns), sheet, "sample", problems)


def _times(sheet: Sheet, header: str, problems: Problems) -> pl.Series:
    try:
        return sheet.time_ns(header)
    except RoundedTimesError:
        detail = "Times that a spreadsheet has rounded. The sizes are kept, with no time."
        problems.note(sheet.path, "rounded_times", len(sheet), detail)
        return pl.repeat(None, len(sheet), dtype=pl.Int64, eager=True)


def _on_devices(rows: pl.DataFrame, sheet: Sheet, kind: str, problems: Problems) -> pl.DataFrame:
    """Add `device` and `kind`, and leave out the host's memory. A device is named `NPU:4`."""
    places = sheet.text("Device Type", "Device")
    devices = each_distinct(places, lambda place: place.str.extract(r":(\d{1,4})$").cast(pl.Int32))
    on_host = each_distinct(places, lambda place: place.str.contains(r"(?i)^(?:cpu|host)"))
    rows = rows.with_columns(device=devices, kind=pl.lit(kind, TEXT))
    # A row with no time is a total or a remark, unless a spreadsheet has rounded them all.
    is_timed = rows.select(pl.any_horizontal(pl.col("^.*_ns$").is_not_null())).to_series()
    is_kept = is_timed | (not is_timed.any())
    detail = "Rows with no time. They are left out."
    problems.note(sheet.path, "no_time", int((~is_kept).sum()), detail)
    return rows.filter(is_kept, ~on_host.fill_null(False))
