"""The figures of the vendor's `communication.json` and `communication_matrix.json`."""

from collections.abc import Iterator

import polars as pl

from pipeline.table import Tables
from pipeline.windows import Large, Windows
from stages.algorithms.intervals import END
from stages.analyze.planes import LINK_NAME, OWNER, classify, collective_times, moving_tasks
from stages.model.tables.vendor_layout import (
    CAPTURE,
    LINKED_COLLECTIVES,
    LINKED_SUBTASKS,
    SUMMARY_LINKS,
    SUMMARY_PACKETS,
    SUMMARY_TIMES,
)

SUMMARIES = (SUMMARY_TIMES, SUMMARY_PACKETS, SUMMARY_LINKS)

_KEY = (*OWNER, "step")
_PS = 1000


def classified_exactly(subtasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """`classify`, on one device, with `start_ns` and `duration_ns` counting picoseconds.

    `transit_ps` is that duration too, and `epoch_ns` is the start as it was given.
    """
    lowered = pl.col("name").cast(pl.String).str.to_lowercase()
    owners = collectives.select(
        "collective_id", is_point_to_point=lowered.str.contains("send|receive").fill_null(False)
    )
    start = pl.col("exact_start")
    tasks = subtasks.join(owners, "collective_id", maintain_order="left").with_columns(
        epoch_ns="start_ns",
        start_ns=((start - start.min()) * _PS).round().cast(pl.Int64),
        duration_ns=(pl.col("exact_duration") * _PS).round().cast(pl.Int64),
    )
    return classify(tasks).with_columns(transit_ps="duration_ns")


def summarise(large: Large, small: Tables, windows: Windows) -> Iterator[Tables]:
    """At level 0 no sub-task says what it is, and the vendor writes no summary."""
    if not small[CAPTURE]["level_0"].item():
        for (window,) in windows.by_key((large[LINKED_SUBTASKS], pl.col("collective_id"))):
            if window.height:
                yield _summaries(window.read(), small[LINKED_COLLECTIVES])


def _summaries(subtasks: pl.DataFrame, collectives: pl.DataFrame) -> Tables:
    tasks = classified_exactly(subtasks, collectives)
    moved = tasks.filter(pl.col("is_rdma") | (pl.col("is_copy") & ~pl.col("is_closing")))
    moved = moved.sort("collective_id", "start_ns").with_columns(
        pl.col("size_bytes").fill_null(0),
        link=LINK_NAME,
        target=pl.coalesce("target", "source"),
    )
    packets = (
        moved.filter(pl.col("link") != "LOCAL")
        .group_by(*_KEY, "link", packet_bytes="size_bytes", maintain_order=True)
        .agg(pl.col("transit_ps").sum(), count=pl.len())
    )
    links = (
        moved.drop_nulls("source")
        .group_by(*_KEY, "source", "target", maintain_order=True)
        .agg(pl.col("link").last(), pl.col("size_bytes", "transit_ps").sum())
    )
    return {
        SUMMARY_TIMES: SUMMARY_TIMES.conform(_times(tasks, collectives)),
        SUMMARY_PACKETS: SUMMARY_PACKETS.conform(packets),
        SUMMARY_LINKS: SUMMARY_LINKS.conform(links),
    }


def _times(tasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """The vendor's main plane is that of the first master task, even if it talks to no peer."""
    firsts = (
        tasks.select("owner", "plane_number", "is_master", "start_ns", "epoch_ns", "collective_id")
        .sort("owner", ~pl.col("is_master").fill_null(False), "start_ns", maintain_order=True)
        .filter(pl.col("owner").is_first_distinct())
    )
    main = tasks.filter(pl.col("plane_number").is_in(firsts["plane_number"].implode()))
    main = _within_expanded(main, collectives)
    spans = main.group_by("collective_id").agg(elapse_ps=END.max() - pl.col("start_ns").min())
    times = collective_times(main, moving_tasks(main)).select(
        "collective_id",
        transit_ps="transit_ns",
        wait_ps="wait_ns",
        synchronization_ps="synchronization_ns",
    )
    for more in (times, spans, firsts.select("collective_id", "epoch_ns")):
        collectives = collectives.join(more, "collective_id", maintain_order="left")
    return collectives.with_columns(
        start_ns=pl.when("is_expanded").then("start_ns").otherwise("epoch_ns"),
        elapse_ps=pl.when("is_expanded").then(pl.col("duration_ns") * _PS).otherwise("elapse_ps"),
    )


def _within_expanded(tasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Cut from the waits of an expanded collective the time before it began."""
    begins = collectives.filter("is_expanded").select("collective_id", begin_ns="start_ns")
    early = ((pl.col("begin_ns") - pl.col("epoch_ns")) * _PS).clip(0, "duration_ns")
    early = (early * pl.col("is_wait")).fill_null(0)
    return tasks.join(begins, "collective_id", "left", maintain_order="left").with_columns(
        pl.col("start_ns") + early, pl.col("duration_ns") - early
    )
