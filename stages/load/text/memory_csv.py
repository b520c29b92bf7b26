"""operator_memory.csv, memory_record.csv and npu_module_mem.csv."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.csv_columns import CsvFile, RoundedTimesError
from stages.formats.row_storage import Storage
from stages.load.vendor_spellings import memory_components

_TOTALS = {"allocated_bytes": "Allocated", "reserved_bytes": "Reserved", "active_bytes": "Active"}


def read_allocations(path: Path, problems: Problems, storage: Storage) -> pl.DataFrame:
    csv = CsvFile(path, ["Allocation Time(us)"], problems, storage)
    names = csv.text("Name")
    is_cann = each_distinct(names, lambda name: name.str.starts_with("cann::"))
    rows = pl.DataFrame(
        {
            "name": names,
            "time_ns": _times(csv, "Allocation Time(us)", problems),
            "release_ns": _times(csv, "Release Time(us)", problems),
            "size_bytes": csv.size_bytes("Size").abs(),
            **{name: csv.size_bytes(f"Allocation Total {of}") for name, of in _TOTALS.items()},
        }
    )
    if not csv.has("Release Time(us)"):
        rows = rows.with_columns(release_ns=pl.col("time_ns") + csv.duration_ns("Duration(us)"))
    component = pl.when(is_cann).then(pl.lit("cann", TEXT)).otherwise(pl.lit("framework", TEXT))
    return _on_devices(rows.with_columns(component=component), csv, "allocation", problems)


def read_samples(
    path: Path, problems: Problems, storage: Storage, of_modules: bool = False
) -> pl.DataFrame:
    """memory_record.csv has the allocators' totals, and npu_module_mem.csv each CANN module's."""
    csv = CsvFile(path, ["Timestamp(us)"], problems, storage)
    names = csv.text("Component")
    totals = {"reserved_bytes": "Reserved"} if of_modules else _TOTALS
    columns = {
        # The modules `APP` and `GE` are not the allocators of those names.
        "component": names if of_modules else memory_components(names),
        "time_ns": _times(csv, "Timestamp(us)", problems),
        **{name: csv.size_bytes(f"Total {of}") for name, of in totals.items()},
    }
    return _on_devices(pl.DataFrame(columns), csv, "sample", problems)


def _times(csv: CsvFile, header: str, problems: Problems) -> pl.Series:
    try:
        return csv.time_ns(header)
    except RoundedTimesError:
        detail = "Times that a spreadsheet has rounded. The sizes are kept, with no time."
        problems.note(csv.path, "rounded_times", len(csv), detail)
        return pl.repeat(None, len(csv), dtype=pl.Int64, eager=True)


def _on_devices(rows: pl.DataFrame, csv: CsvFile, kind: str, problems: Problems) -> pl.DataFrame:
    """Add `device` and `kind`, and leave out the host's memory. A device is named `NPU:4`."""
    places = csv.text("Device Type", "Device")
    devices = each_distinct(places, lambda place: place.str.extract(r":(\d{1,4})$").cast(pl.Int32))
    on_host = each_distinct(places, lambda place: place.str.contains(r"(?i)^(?:cpu|host)"))
    rows = rows.with_columns(device=devices, kind=pl.lit(kind, TEXT))
    # A row with no time is a total or a remark, unless a spreadsheet has rounded them all.
    is_timed = rows.select(pl.any_horizontal(pl.col("^.*_ns$").is_not_null())).to_series()
    is_kept = is_timed | (not is_timed.any())
    detail = "Rows with no time. They are left out."
    problems.note(csv.path, "no_time", int((~is_kept).sum()), detail)
    return rows.filter(is_kept, ~on_host.fill_null(False))
