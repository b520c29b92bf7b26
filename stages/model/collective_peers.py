"""Finds the rank at the other end of each HCCL send and receive."""

import polars as pl

_KEY = ["device", "collective_id"]


def with_peers(
    rows: pl.DataFrame, transfers: pl.DataFrame | None, groups: pl.DataFrame, rank: int | None
) -> pl.DataFrame:
    """Add `peer` to sends and receives: a pair's other rank, or the one that the transfers name."""
    is_one_way = pl.col("kind").is_in(["send", "receive"])
    if rank is None or groups.is_empty() or not rows.select(is_one_way.any()).item():
        return rows
    # Transfers name a rank by its `place` in the group, and not by its global rank.
    others = (
        groups.select("group", peer="ranks", place=pl.int_ranges(pl.col("ranks").list.len()))
        .explode("peer", "place")
        .filter(pl.col("peer") != rank)
    )
    ends = rows.filter(is_one_way).select(*_KEY, "group").join(others, "group")
    ends = ends.with_columns(is_only=pl.len().over(_KEY) == 1, is_named=False)
    if transfers is not None:
        named = transfers.select(*_KEY, "source", "target").join(ends, _KEY, "semi")
        named = named.select(*_KEY, place=pl.concat_list("source", "target")).explode("place")
        named = named.cast({"place": pl.Int64}).unique().with_columns(is_named=True)
        ends = ends.drop("is_named").join(named, [*_KEY, "place"], "left")
    peers = ends.filter(pl.col("is_only") | pl.col("is_named")).unique(_KEY, keep="none")
    return rows.join(peers.select(*_KEY, "peer"), _KEY, "left", maintain_order="left")
