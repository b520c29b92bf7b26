"""Tells prefill from decode steps by their attention kernels: by name, and else by shape."""

import numpy as np
import polars as pl

from stages.algorithms.arrays import filled, filtered, is_known, is_one_of
from stages.algorithms.text_columns import each_distinct
from stages.analyze.structure.annotations import phase_of
from stages.model.kernel_kinds import BACKWARD

# Searched in lower case. Other attention kernels serve both phases, or training too.
_PREFILL = r"prefill|promptflash|unpad_?flash|^(atb_?)?self_?attention|ring_?mla|context_att|extend"
_DECODE = r"decod(e($|[^r])|ing)|increflash|paged_?attention|splitkv_mla|^mla(_?kernel)?$"
_CACHE_WRITE = r"and_?cache|kv_?cache|rope_?cache"
_LARGEST_PADDING = 8
"""A graph runs a small decode batch at a size of up to this many requests."""


def kernel_phases(kernels: pl.DataFrame) -> pl.DataFrame:
    """The `step` and `phase` of the steps whose kernels show one."""
    rows = kernels[["step", "name", "kind", "input_shapes"]]
    attention = filtered(rows, is_known(rows["step"]) & is_one_of(rows["kind"], "attention"))
    steps = attention["step"].to_numpy()
    training_steps = steps[filled(each_distinct(attention["name"], _is_backward), False)]
    attention = filtered(attention, ~np.isin(steps, training_steps))
    if attention.is_empty():
        return pl.DataFrame(schema={"step": pl.Int64, "phase": pl.String})
    name, step = pl.col("name"), pl.col("step")
    attention = attention.unique().with_columns(name.cast(pl.String).str.to_lowercase())
    attention = attention.with_columns(
        prefill=name.str.contains(_PREFILL),
        decode=name.str.contains(_DECODE) & ~name.str.contains(_PREFILL),
    )
    prefill, decode = pl.col("prefill"), pl.col("decode")
    is_named = prefill | decode
    by_shape = _by_shape(attention.join(_requests(rows), "step", "left"))
    # A kernel for both phases, which some decode steps do without, is there for the prefill.
    decode_steps = step.filter(decode).n_unique()
    by_shape = by_shape.with_columns(has_decode=decode.any().over("step"))
    is_extra = step.filter("has_decode").n_unique().over("name") < pl.col("decode_steps")
    found = (
        by_shape.with_columns(decode_steps=decode_steps)
        .with_columns(is_extra=is_extra & ~name.str.contains("combine|merge|reduce"))
        .with_columns(
            prefill=prefill | (~is_named & pl.coalesce("long_query", "is_extra")),
            decode=decode | (~is_named & pl.col("short_query")),
        )
        .group_by("step")
        .agg(prefill.any(), decode.any())
    )
    # Forward passes over whole sequences are prefill only where tokens are being generated.
    names = kernels["name"].unique().cast(pl.String).str.to_lowercase()
    if not (found["decode"].any() or names.str.contains(f"{_CACHE_WRITE}|prefill").any()):
        found = found.clear()
    return found.select("step", phase=phase_of(prefill, decode)).drop_nulls()


def _is_backward(names: pl.Series) -> pl.Series:
    return names.str.to_lowercase().str.contains(BACKWARD)


def _axes(tensor: int) -> pl.Expr:
    shapes = pl.col("input_shapes").cast(pl.String).str.split(";")
    axes = shapes.list.get(tensor, null_on_oob=True).str.split(",")
    return axes.cast(pl.List(pl.Int64), strict=False)


def _requests(kernels: pl.DataFrame) -> pl.DataFrame:
    """The rows of each step's last matmul, which makes the logits: one for each request."""
    last = kernels.filter(kind="matmul").group_by("step").agg(pl.col("input_shapes").last())
    return last.select(
        "step", requests=pl.when(_axes(0).list.len() == 2).then(_axes(0).list.first())
    )


def _by_shape(attention: pl.DataFrame) -> pl.DataFrame:
    """Add whether the query has a `long_query` of several tokens, and a `short_query` of one.

    A query is batch, heads, tokens and width in some order; batch, tokens and width; or, with all
    requests packed together, tokens, heads and width.
    """
    query, key, requests = _axes(0), _axes(1), pl.col("requests")
    first, second, third = (query.list.get(axis, null_on_oob=True) for axis in range(3))
    rank = query.list.len()
    is_packed = (rank == 3) & (second > 1) & (third <= 576) & (second <= 128)
    is_long = (
        pl.when(rank == 4)
        .then(pl.min_horizontal(second, third) > 1)
        .when(is_packed)
        .then(first > (2 * requests).clip(_LARGEST_PADDING))
        .when(rank == 3)
        .then(second > 1)
    )
    # Keys that are not those of the query's own tokens come from the cache.
    has_cache = key.ne_missing(query)
    is_cached = key.list.get(0, null_on_oob=True) != first
    is_short = (~is_long & has_cache) | (is_packed & (requests > 1) & is_cached)
    return attention.with_columns(long_query=is_long, short_query=is_short)
