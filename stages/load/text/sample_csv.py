"""l2_cache.csv, npu_mem.csv and msprof_tx.csv."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from stages.formats.csv_columns import CsvFile
from stages.model.marked_ranges import marked_ranges, numbered_messages
from stages.model.sample_metrics import joined, named_readings

_OWNERS = {"app": "process", "device": "device"}


def _devices(csv: CsvFile) -> pl.Series:
    """Null for `host`, and in torch_npu's copies, which have no such column."""
    return csv.text("Device_id").cast(pl.String).cast(pl.Int32, strict=False)


def read_l2_cache(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, ["Victim Rate"], problems)
    return pl.DataFrame(
        {
            "device": _devices(csv),
            "stream": csv.integer("Stream Id"),
            "task_id": csv.integer("Task Id"),
            "hit_share": csv.number("Hit Rate"),
            "victim_share": csv.number("Victim Rate"),
        }
    )


def read_memory_used(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, ["timestamp(us)"], problems)
    owners = csv.text("event").cast(pl.String).str.to_lowercase()
    rows = pl.DataFrame(
        {
            "device": _devices(csv),
            "time_ns": csv.time_ns("timestamp(us)"),
            "owner": owners.replace_strict(_OWNERS, default=None, return_dtype=pl.String),
            **{kind: csv.size_bytes(kind) for kind in ("ddr", "hbm")},
        }
    )
    rows = _complete(rows, ["time_ns", "owner"], csv, problems)
    return joined(
        named_readings(rows, pl.col("owner") + f"_{kind}_used", pl.col(kind))
        for kind in ("ddr", "hbm")
    )


def read_marked_ranges(paths: list[Path], problems: Problems) -> pl.DataFrame:
    """A message has a row for each of its runs on a device."""
    rows = pl.concat(_range_rows(path, problems) for path in paths)
    of_message = ["thread", "start_ns", "duration_ns", "name", "domain", "event"]
    messages = numbered_messages(rows.select(of_message).unique(maintain_order=True))
    runs = rows.drop_nulls("device_start_ns").join(
        messages, of_message, nulls_equal=True, maintain_order="left"
    )
    return marked_ranges(messages, runs.with_columns(stream=None, task_id=None))


def _range_rows(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, ["Start_time(us)"], problems)
    start, on_device = csv.time_ns("Start_time(us)"), csv.time_ns("Device Start_time(us)")
    of_message = {
        "thread": csv.integer("tid"),
        "start_ns": start,
        "duration_ns": csv.time_ns("End_time(us)") - start,
        "name": csv.text("message"),
        "domain": csv.text("domain"),
        "event": csv.text("event_type"),
    }
    of_run = {
        "device": _devices(csv),
        "device_start_ns": on_device,
        "device_duration_ns": csv.time_ns("Device End_time(us)") - on_device,
    }
    return _complete(pl.DataFrame(of_message | of_run), ["start_ns", "duration_ns"], csv, problems)


def _complete(
    rows: pl.DataFrame, needed: list[str], csv: CsvFile, problems: Problems
) -> pl.DataFrame:
    kept = rows.drop_nulls(needed)
    problems.note(
        csv.path, "no_time", len(rows) - len(kept), "Rows with no time. They are left out."
    )
    return kept
