"""torch_npu's `analysis.db`, and msprof's `communication_analyzer.db`."""

import polars as pl

from pipeline.table import Tables
from stages.sinks.vendor_layout.communication_rows import (
    BANDWIDTH,
    IDLE_MS,
    MEGABYTES,
    START_US,
    by_link,
    link_samples,
    milliseconds,
    summary_rows,
)
from stages.sinks.vendor_layout.database_writer import DatabaseWriter
from stages.sinks.vendor_layout.worker_csvs import STEP_FIGURES, listed_steps

_TRANSIT = {
    "transport_type": pl.col("link"),
    "transit_size": MEGABYTES,
    "transit_time": milliseconds("transit_ps"),
    "bandwidth": BANDWIDTH,
}


def write_step_times(db: DatabaseWriter, tables: Tables) -> None:
    figures = {column: figure / 1000 for column, figure in STEP_FIGURES.values()}
    step = pl.col("step").cast(pl.String)
    db.table("StepTraceTime", listed_steps(tables).select(deviceId="device", step=step, **figures))


def write_communication(db: DatabaseWriter, tables: Tables, by_step: bool) -> None:
    times, packets, links = summary_rows(tables)
    names = {"hccl_op_name": pl.col("name"), "group_name": pl.col("group")}
    steps = {"step": pl.col("step_name"), "type": pl.col("section")} if by_step else {}
    rows = times.select(
        **names,
        start_timestamp=START_US,
        elapse_time=milliseconds("elapse_ps"),
        transit_time=milliseconds("transit_ps"),
        wait_time=milliseconds("wait_ps"),
        synchronization_time=milliseconds("synchronization_ps"),
        idle_time=IDLE_MS,
        **steps,
    )
    db.table("CommAnalyzerTime", rows)

    # A row for each size of packet, with the totals of its link. `SDMA` has one for all of them.
    owner = ["device", "collective_id"]
    sizes = packets.select(*owner, "link", "packet_bytes", "count", packets_ps="transit_ps")
    sums = by_link(packets, [*owner, "name", "group", "step_name", "section"])
    rows = sums.join(sizes, [*owner, "link"], "left", maintain_order="left_right").select(
        **names,
        **_TRANSIT,
        large_packet_ratio="large_share",
        package_size=pl.col("packet_bytes").fill_null(0) / 1e6,
        count=pl.col("count").fill_null(0),
        total_duration=milliseconds("packets_ps").fill_null(0),
        **steps,
    )
    db.table("CommAnalyzerBandwidth", rows)

    if by_step:
        links = link_samples(links)
        names["hccl_op_name"], steps["op_name"] = pl.col("sample"), pl.col("name").fill_null("")
    ranks = {"src_rank": pl.col("source"), "dst_rank": pl.col("target")}
    ranks = {name: rank.cast(pl.String) for name, rank in ranks.items()}
    db.table("CommAnalyzerMatrix", links.select(**names, **ranks, **_TRANSIT, **steps))
