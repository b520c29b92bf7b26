"""The communication summaries in the vendor's units, for its JSON files and its database."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import Tables
from stages.model.tables.vendor_layout import SUMMARY_LINKS, SUMMARY_PACKETS, SUMMARY_TIMES

LINK_KINDS = ("RDMA", "HCCS", "PCIE", "SDMA", "SIO")
TIME_COLUMNS = ("elapse_ps", "transit_ps", "wait_ps", "synchronization_ps")
SECTION = ("step_name", "section")
"""torch_npu files each collective under its step, and there under `p2p` or `collective`."""

_OWNER = ("device", "collective_id")
_LARGE_RDMA_BYTES, _LARGE_BYTES = 500_000, 32_000_000
_TYPES = "send|reduce|invalid|broadcast|allreduce|receive|allgather|scatter|alltoall|batchsendrecv"
"""The leftmost match names a collective in the matrix, so a reduce-scatter is a `reduce`."""


def milliseconds(column: str) -> pl.Expr:
    return pl.col(column) / 1e9


def ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole != 0).then((part / whole).round(4)).otherwise(0.0)


START_US = pl.col("start_ns") // 1000 + pl.col("start_ns") % 1000 / 1000
IDLE_MS = (pl.col("elapse_ps") - pl.col("transit_ps") - pl.col("wait_ps")) / 1e9
MEGABYTES = pl.col("size_bytes") / 1e6
BANDWIDTH = ratio(MEGABYTES, milliseconds("transit_ps"))


def summary_rows(tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Times, packets and links. Each has its collective's `name`, `group` and `SECTION`."""
    is_p2p = pl.col("name").str.contains("(?i)^hcom_(send|receive|batchsendrecv)")
    times = tables[SUMMARY_TIMES].with_columns(
        pl.col("group").fill_null("N/A"),
        step_name="step" + pl.col("step").cast(pl.String).fill_null(""),
        section=pl.when(is_p2p).then(pl.lit("p2p")).otherwise(pl.lit("collective")),
    )
    owners = times.select(*_OWNER, "name", "group", *SECTION)
    packets, links = (
        tables[table].join(owners, _OWNER, maintain_order="left")
        for table in (SUMMARY_PACKETS, SUMMARY_LINKS)
    )
    # The matrix has one entry for a collective that ran on several devices.
    links = links.group_by("name", "group", *SECTION, "source", "target", maintain_order=True).agg(
        pl.col("link").last(), pl.col("size_bytes", "transit_ps").sum()
    )
    # It has no name for a link of unknown kind.
    return times, packets, links.with_columns(link=pl.col("link").replace("SDMA", None))


def by_link(packets: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """For each `key` and kind of link: its size, its time and its share of large packets.

    `SDMA` is the sum of all links within the host.
    """
    link, count, size = pl.col("link"), pl.col("count"), pl.col("packet_bytes")
    limit = pl.when(link == "RDMA").then(_LARGE_RDMA_BYTES).otherwise(_LARGE_BYTES)
    in_host = packets.filter(link != "RDMA").with_columns(link=pl.lit("SDMA"))
    return (
        pl.concat([packets.filter(link != "SDMA"), in_host])
        .with_columns(large=count * ((size > limit) & (link != "SDMA")), size_bytes=size * count)
        .group_by(*key, "link", maintain_order=True)
        .agg(pl.col("size_bytes", "transit_ps", "large", "count").sum())
        .with_columns(large_share=ratio(pl.col("large"), count))
        .drop("large", "count")
    )


def link_samples(links: pl.DataFrame) -> pl.DataFrame:
    """torch_npu's matrix: for each type of collective, group and link, its total and five samples.

    `sample` names the row, such as `allreduce-top1`. A total has no `name`.
    """
    name = pl.col("name")
    kind = name.str.to_lowercase().str.extract(_TYPES, 0).fill_null(name.str.split("__").list[0])
    key = (*SECTION, "kind", "group", "source", "target")
    ranked = (
        links.with_columns(kind=kind)
        .sort(BANDWIDTH, descending=True, maintain_order=True)
        .with_columns(place=pl.int_range(pl.len()).over(key), of=pl.len().over(key).cast(pl.Int64))
    )
    count = pl.col("of")
    places = {
        "top1": pl.lit(0),
        "middle": count // 2,
        **{f"bottom{n}": count - n for n in (1, 2, 3)},
    }
    parts = {label: ranked.filter(pl.col("place") == place) for label, place in places.items()}
    parts["total"] = ranked.group_by(key, maintain_order=True).agg(
        pl.col("link").first(), pl.col("size_bytes", "transit_ps").sum()
    )
    labelled = (
        rows.with_columns(sample=pl.col("kind") + f"-{label}") for label, rows in parts.items()
    )
    return pl.concat(labelled, how="diagonal").sort(key, maintain_order=True)
