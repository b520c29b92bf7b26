"""Searches the lists of known kernels, once for each distinct name."""

from collections.abc import Sequence

import polars as pl

from stages.algorithms.text_columns import each_distinct
from stages.model.op_types import types_in_names


def kernel_labels(kernels: pl.DataFrame) -> pl.Series:
    """What tells each compute kernel's work; null for other rows.

    An NPU kernel's name also has the call that launched it, which launches casts and copies too. A
    GPU kernel's type lacks its namespace.
    """
    by_type = pl.when(pl.col("core").ne_missing("GPU")).then("op_type")
    label = pl.when(pl.col("role") == "compute").then(pl.coalesce(by_type, "name"))
    return kernels.select(label).to_series()


def first_match(labels: pl.Series, patterns: Sequence[str]) -> pl.Series:
    """For each label, the place of the first pattern that it has, or null."""
    if labels.null_count() == len(labels):
        return pl.repeat(None, len(labels), dtype=pl.Int32, eager=True)
    return each_distinct(labels, _search, tuple(patterns))


def _search(distinct: pl.Series, patterns: Sequence[str]) -> pl.Series:
    label = pl.col("label")
    plain = label.str.replace_all("_", "", literal=True)
    places = (
        pl.when(label.str.contains(f"(?i){one}") | plain.str.contains(f"(?i){one}")).then(place)
        for place, one in enumerate(patterns)
    )
    # A Kineto trace of an NPU has whole names for types.
    calls = distinct.str.starts_with("aclnn").arg_true()
    if len(calls):
        distinct = distinct.clone().scatter(calls, types_in_names(distinct.gather(calls)))
    return distinct.to_frame("label").select(pl.coalesce(places)).to_series()
