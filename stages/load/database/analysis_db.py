"""The vendor's totals, as the `reported_*` tables, which stand in where a profile has no events.

torch_npu writes them to `analysis.db`. MindSpore copies msprof's `communication_analyzer.db`,
which has the same tables of communication, without steps.
"""

import re
from pathlib import Path

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.table import TEXT, Tables
from stages.formats.sqlite_opening import CommittedDatabase
from stages.formats.time_units import scaled
from stages.load.database.table_reader import Database, Source, open_database
from stages.load.vendor_spellings import STEP_TIME_HEADERS, known_int32, link_kinds
from stages.model.tables.analysis import REPORTED_BREAKDOWN
from stages.model.tables.communication import REPORTED_LINKS, REPORTED_TIMES

_STEP_TIMES: dict[str, Source] = {
    ours: (re.sub(r"\W+", "_", header.lower()).strip("_"), "real")
    for ours, header in STEP_TIME_HEADERS.items()
}
_OP: dict[str, Source] = {"name": ("hccl_op_name", "text"), "group": ("group_name", "text")}
_STEP = pl.col("step").str.extract(r"([0-9]{1,18})").cast(pl.Int64)  # `50` or `step50`
_MILLION = 1e6  # times are in ms, and sizes in MB


def read_summaries(
    path: Path, collectives: pl.DataFrame, device: int, problems: Problems
) -> Tables:
    """The three `reported_*` tables of the file. Rows that name no device get `device`."""
    try:
        with open_database(CommittedDatabase(path), problems) as database:
            return {
                REPORTED_BREAKDOWN: _breakdown(database, device),
                REPORTED_TIMES: _times(database, collectives),
                REPORTED_LINKS: _links(database, collectives, device),
            }
    except ProfileError as error:
        problems.damage(path, "unreadable_file", 1, str(error))
        return {}


def _breakdown(database: Database, device: int) -> pl.DataFrame:
    rows = database.read(
        "StepTraceTime", 1, **_STEP_TIMES, step=("step", "text"), device="deviceId"
    )
    stated = known_int32("device")
    return rows.with_columns(scaled(pl.col(*_STEP_TIMES), 1e3), _STEP, stated.fill_null(device))


def _times(database: Database, collectives: pl.DataFrame) -> pl.DataFrame:
    times = database.read(
        "CommAnalyzerTime",
        2,
        **_OP,
        transit_ns=("transit_time", "real"),
        wait_ns=("wait_time", "real"),
        synchronization_ns=("synchronization_time", "real"),
    ).unique(list(_OP), keep="first")
    moved = database.read(
        "CommAnalyzerBandwidth",
        3,
        **_OP,
        transport=("transport_type", "text"),
        bytes=("transit_size", "real"),
        ns=("transit_time", "real"),
    )
    # A collective has a row for each packet size, and every one repeats the totals.
    totals = moved.group_by(list(_OP)).agg(
        pl.col("bytes", "ns").filter(transport=way).first().name.prefix(f"{way.lower()}_")
        for way in ("SDMA", "RDMA")
    )
    figures = times.join(totals, list(_OP), "left").with_columns(
        pl.col(*_OP).cast(TEXT), scaled(pl.col("^.*_(ns|bytes)$").fill_null(0), _MILLION)
    )
    owners = collectives.select("device", "collective_id", "step", *_OP)
    return owners.join(figures, list(_OP), maintain_order="left")


def _links(database: Database, collectives: pl.DataFrame, device: int) -> pl.DataFrame:
    rows = database.read(
        "CommAnalyzerMatrix",
        4,
        **_OP,
        source="src_rank",
        target="dst_rank",
        link=("transport_type", "text"),
        size_bytes=("transit_size", "real"),
        transit_ns=("transit_time", "real"),
        step=("step", "text"),
    )
    rows = rows.with_columns(
        pl.col("group").cast(TEXT),
        known_int32("source", "target"),
        scaled(pl.col("size_bytes", "transit_ns"), _MILLION),
        _STEP,
        device=device,
    )
    if database.has("CommAnalyzerMatrix", "step") or rows["name"].str.ends_with("-total").any():
        # The other rows are samples of the same traffic.
        rows = rows.filter(pl.col("name").str.ends_with("-total"))
        rows = rows.with_columns(link_kinds(rows, collectives))
    else:
        rows = _link_totals(rows, collectives)
    return rows.sort("step", "group", "name", "source", "target")


def _link_totals(rows: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Sum msprof's rows for single collectives by link. The join drops its own rows of totals."""
    owners = collectives.select("step", "kind", "group", pl.col("name").cast(pl.String))
    rows = rows.drop("step").join(owners.unique(list(_OP), keep="first"), list(_OP))
    totals = rows.group_by("device", "step", "group", "kind", "source", "target", "link").agg(
        pl.col("size_bytes", "transit_ns").sum()
    )
    return totals.with_columns(name=pl.col("kind").cast(pl.String)).sort("link")
