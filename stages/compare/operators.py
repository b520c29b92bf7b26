"""Framework operators: sums by name, and each one beside its match on the other side."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.config.model import SIDES
from stages.algorithms.sequence_alignment import align
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun, Runs
from stages.compare.op_forest import OpForest
from stages.compare.side_by_side import (
    StepSums,
    largest_first,
    rounded_mean,
    side_by_side,
    with_difference,
)
from stages.model.tables.compare_sums import OP_SUMS

_OUTER, _ANNOTATION = pl.col("outer"), pl.col("is_annotation")
_AVERAGED = ("total_ns", "size_bytes")


def _annotations_as_ops(run: ComparedRun, runs: Runs) -> list[str]:
    """The names of this side's annotations that the other platform's side records as ops.

    `Optimizer.step` is one. These count as ops; other annotations are replaced by the ops inside.
    """
    facing = runs[1] if run is runs[0] else runs[0]
    if run.platforms == facing.platforms:
        return []
    ranges = run.rows(OP_SUMS).filter(_OUTER & _ANNOTATION).select("key").unique()
    ops = facing.rows(OP_SUMS).filter(_OUTER & ~_ANNOTATION)
    return ranges.join(ops, "key", "semi").collect()["key"].to_list()


def _is_top(rows: pl.DataFrame, ranges: list[str]) -> pl.Series:
    """Which rows of one profile are outermost ops. Annotations named in `ranges` count as ops."""
    marked = rows.select(_OUTER & (~_ANNOTATION | pl.col("key").is_in(ranges))).to_series()
    if not ranges:
        return marked
    outermost = OpForest(rows["op_id"], rows["parent_id"]).outermost(marked.to_numpy())
    return pl.Series(outermost == np.arange(rows.height))


def _top_level(run: ComparedRun, runs: Runs) -> pl.LazyFrame:
    rows = run.rows(OP_SUMS).filter(_OUTER).drop("input_shapes", "input_dtypes", "kernels")
    if not (ranges := _annotations_as_ops(run, runs)):
        return rows.filter(~_ANNOTATION)
    profiles = rows.collect().partition_by("profile")
    return pl.concat(one.filter(_is_top(one, ranges)) for one in profiles).lazy()


def by_name(runs: Runs, options: CompareOptions, *figures: str) -> pl.DataFrame:
    """Compare outermost ops by name, in these columns. Ops that lack the first are left out."""
    both = []
    for run in runs:
        rows = _top_level(run, runs).drop_nulls(figures[0])
        rows = rows.select("profile", "step", *figures, name="key", calls=1)
        both.append(StepSums.of(run, rows, ["name"], per_process=True))
    return largest_first(side_by_side(both, ["name"], options, with_noise="total_ns" in figures))


@dataclass(frozen=True)
class TypicalStep:
    """One profile's most common sequence of ops in a step, with figures averaged over the `steps`
    that have it. `rows` has all its ops, and `top` the outermost ones."""

    profile: str | None
    steps: list[int]
    rows: pl.DataFrame
    top: pl.DataFrame


def typical_steps(runs: Runs, options: CompareOptions) -> list[TypicalStep]:
    """Each side's typical step, from the lowest rank that both have, or else its own lowest."""
    candidates = [
        run.rows(OP_SUMS).select("rank", pl.col("profile").cast(pl.String)).unique().collect()
        for run in runs
    ]
    shared = list(set(candidates[0]["rank"]) & set(candidates[1]["rank"]) - {None})
    found = []
    for run, profiles in zip(runs, candidates, strict=True):
        if shared:
            profiles = profiles.filter(pl.col("rank").is_in(shared))
        if profiles.is_empty():
            found.append(TypicalStep(None, [], OP_SUMS.empty(), OP_SUMS.empty()))
            continue
        profile = profiles.sort("rank", "profile", nulls_last=True)["profile"][0]
        rows = run.rows(OP_SUMS).filter(pl.col("profile") == profile).select(OP_SUMS.schema.names())
        steps, typical = _most_common_order(rows.collect(), options)
        top = typical.filter(_is_top(typical, _annotations_as_ops(run, runs)))
        found.append(TypicalStep(profile, steps, typical, top))
    return found


def _most_common_order(
    rows: pl.DataFrame, options: CompareOptions
) -> tuple[list[int], pl.DataFrame]:
    if rows["step"].n_unique() == 1:
        return rows["step"].head(1).drop_nulls().to_list(), rows
    rows = rows.with_columns(place=pl.int_range(pl.len()).over("step"))
    signature = pl.struct("place", *_keys(options)).hash().bitwise_xor()
    # Of orders that are equally common, the latest: a first step is often a warm-up.
    steps = (
        rows.group_by("step")
        .agg(signature=signature)
        .group_by("signature")
        .agg(pl.col("step").sort())
        .sort(pl.col("step").list.len(), pl.col("step").list.last())["step"][-1]
        .to_list()
    )
    sums = (
        rows.filter(pl.col("step").is_in(steps))
        .group_by("place")
        .agg(
            pl.when(pl.col(name).count() > 0)
            .then(rounded_mean(pl.col(name).sum(), pl.len()))
            .alias(name)
            for name in _AVERAGED
        )
    )
    last = rows.filter(pl.col("step") == steps[-1]).drop(_AVERAGED)
    return steps, last.join(sums, "place", maintain_order="left")


def _keys(options: CompareOptions) -> list[str]:
    return ["key", "input_shapes"] if options.use_input_shape else ["key"]


def operator_pairs(both: list[TypicalStep], options: CompareOptions) -> pl.DataFrame:
    pairs = _paired([one.top for one in both], _keys(options))
    if options.max_kernel_num is not None:
        pairs = _split_large_pairs(pairs, both, options.max_kernel_num, _keys(options))
    for side, one in zip(SIDES, both, strict=True):
        figures = one.rows.select(
            "name", "input_shapes", "input_dtypes", "kernels", ns="total_ns", bytes="size_bytes"
        )
        columns = _at(one.rows, figures, pairs[side])
        recorded = [name for name in ("ns", "bytes") if figures[name].count()]
        columns = columns.with_columns(pl.col(recorded).fill_null(0))
        pairs = pairs.hstack(columns.select(pl.all().name.prefix(f"{side}_")))
    if all(one.profile is not None for one in both):
        alone = pl.when(pl.col("other").is_null()).then(pl.lit("base"))
        pairs = pairs.with_columns(
            only_in=alone.when(pl.col("base").is_null()).then(pl.lit("other"))
        )
    return with_difference(pairs).with_columns(place=pl.int_range(1, pl.len() + 1))


def _at(rows: pl.DataFrame, columns: pl.DataFrame, op_ids: pl.Series) -> pl.DataFrame:
    """The `columns` of the rows with these ids; null for a null id."""
    places = rows["op_id"].search_sorted(op_ids.fill_null(0))
    return columns.select(pl.all().gather(pl.when(op_ids.is_not_null()).then(places)))


def _paired(both: list[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """Align two sides' ops by `keys`. Gives op ids as `base` and `other`, null where unmatched."""
    # Numbered in order of their text, which is the same whichever side a key came from.
    distinct = pl.concat(rows.select(keys).unique() for rows in both).unique()
    numbers = distinct.sort(pl.col(keys).cast(pl.String)).with_row_index("number")
    codes = (
        rows.select(keys).join(numbers, keys, nulls_equal=True, maintain_order="left")["number"]
        for rows in both
    )
    places = align(*(one.cast(pl.Int64).to_numpy() for one in codes))
    return pl.DataFrame(
        {side: rows["op_id"].gather(places[side]) for side, rows in zip(SIDES, both, strict=True)}
    )


def _split_large_pairs(
    pairs: pl.DataFrame, both: list[TypicalStep], limit: int, keys: list[str]
) -> pl.DataFrame:
    """Replace each pair with more than `limit` kernels by pairs of its children, repeatedly."""
    while True:
        too_many, have_children = pl.lit(False), pl.lit(True)
        for side, one in zip(SIDES, both, strict=True):
            counts = _at(one.rows, one.rows.select("kernel_count"), pairs[side]).to_series()
            too_many |= pl.lit(counts > limit)
            have_children &= pl.col(side).is_in(one.rows["parent_id"].implode())
        pairs = pairs.with_row_index("pair").with_columns(
            opens=(too_many & have_children).fill_null(False)
        )
        opening = pairs.filter("opens")
        if opening.is_empty():
            return pairs.select(SIDES)
        children = [
            one.rows.join(opening.select("pair", parent_id=side), "parent_id").sort("pair", "op_id")
            for side, one in zip(SIDES, both, strict=True)
        ]
        inner = _paired(children, ["pair", *keys])
        for side, rows in zip(SIDES, children, strict=True):
            owners = rows.select(pl.col("op_id").alias(side), pl.col("pair").alias(f"{side}_pair"))
            inner = inner.join(owners, side, "left", maintain_order="left")
        inner = inner.select(*SIDES, pair=pl.coalesce("base_pair", "other_pair"))
        closed = pairs.filter(~pl.col("opens")).select(*SIDES, "pair")
        pairs = pl.concat([closed, inner]).sort("pair", maintain_order=True).select(SIDES)
