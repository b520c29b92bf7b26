"""The link matrix, from the transfers that each rank timed."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.group_ids import group_ids, median_of_others
from stages.cluster.cluster_options import ClusterOptions
from stages.cluster.step_batch import int_column
from stages.model.tables.cluster import LINK_MATRIX

SLOW_LINKS = pl.Schema(
    {"job": pl.Int32(), "rank_index": pl.Int64(), "group": TEXT, "speed": pl.Float64()}
)
"""The rank blamed for a slow link in a group, and the link's speed as a share of the typical."""
_ENDS = ("source", "target")
MIN_JUDGED_BYTES = 2**20
"""With less, the time is the latency of a few messages, and says nothing of the link's speed."""


def link_matrix(
    traffic: pl.DataFrame, captures: pl.DataFrame, options: ClusterOptions
) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """The `link_matrix` table, the `SLOW_LINKS` rows, and how many links have an unknown end."""
    traffic = traffic.join(captures.select("profile", "device", "job"), on=["profile", "device"])
    if traffic.is_empty():
        return LINK_MATRIX.empty(), SLOW_LINKS.to_frame(), 0
    placed = _between_job_ranks(traffic)
    links = (
        placed.drop_nulls(_ENDS)
        .group_by("job", "group", "kind", *_ENDS, "link")
        .agg(pl.col("size_bytes", "transit_ns").sum())
        .sort("job", *_ENDS, "link", "group", "kind")
    )
    size, time = (int_column(links, name) for name in ("size_bytes", "transit_ns"))
    speed = np.where((time > 0) & (size >= MIN_JUDGED_BYTES), size / time.clip(1), np.nan)
    # Small transfers never reach full speed, so compare only traffic of like kind and size.
    alike = group_ids(
        *(int_column(links, n) for n in ("job", "link", "kind")), np.log2(size + 2).round()
    )
    typical = median_of_others(speed, alike)
    remote = int_column(links, "source") != int_column(links, "target")
    links = links.with_columns(
        speed=pl.Series(speed / typical, nan_to_null=True),
        typical_ns=pl.Series(size / typical, nan_to_null=True),
        is_slow=remote & (speed * options.slow_link_ratio <= typical),
    )
    moved, spent = pl.col("size_bytes"), pl.col("transit_ns").sum()
    matrix = links.group_by("job", *_ENDS, "link", maintain_order=True).agg(
        moved.sum(),
        spent,
        pl.col("is_slow").any(),
        gb_s=pl.when(spent > 0).then(moved.sum() / spent),
        # Traffic that was not judged counts with its own time, as it does in `gb_s`.
        typical_gb_s=pl.when(pl.col("typical_ns").count() > 0).then(
            moved.sum() / pl.coalesce("typical_ns", "transit_ns").sum()
        ),
    )
    unknown = len(placed) - len(placed.drop_nulls(_ENDS))
    return (
        LINK_MATRIX.conform(matrix),
        _blame_slow_links(links.filter("is_slow"), captures),
        unknown,
    )


def _between_job_ranks(traffic: pl.DataFrame) -> pl.DataFrame:
    """Turn `source` and `target` from positions in a group into ranks of the job, or null.

    If no profile lists the group's ranks, a rank's on-chip copies show its position: it is both
    ends.
    """
    local = traffic.filter(pl.col("source") == pl.col("target"))
    # Without such copies: if all of a rank's transfers but receives have one sender, it is that
    # sender.
    sending = traffic.filter(
        pl.col("kind") != "receive", pl.col("source").n_unique().over("profile", "group") == 1
    )
    places = (
        pl.concat([local.sort("rank"), sending.sort("rank")])
        .unique(["job", "group", "source"], keep="first", maintain_order=True)
        .select("job", "group", place="source", known="rank")
    )
    for end in _ENDS:
        traffic = traffic.join(
            places, left_on=["job", "group", end], right_on=["job", "group", "place"], how="left"
        )
        traffic = traffic.with_columns(pl.coalesce(f"{end}_rank", "known").alias(end)).drop("known")
    return traffic


def _blame_slow_links(slow: pl.DataFrame, captures: pl.DataFrame) -> pl.DataFrame:
    """Blame each slow link on the end that has more slow links, or in a tie on its sender."""
    ends = pl.concat([slow.select("job", rank=end) for end in _ENDS]).group_by("job", "rank").len()
    for end in _ENDS:
        counts = ends.rename({"rank": end, "len": f"{end}_links"})
        slow = slow.join(counts, on=["job", end])
    at_target = pl.col("target_links") > pl.col("source_links")
    return (
        slow.with_columns(rank=pl.when(at_target).then("target").otherwise("source"))
        .join(captures.select("job", "rank", "rank_index").drop_nulls(), on=["job", "rank"])
        .group_by("job", "rank_index", "group")
        .agg(pl.col("speed").min())
    )
