"""Finds the communication that a profile does not name so, and adds it to `collectives`."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Stage
from pipeline.table import TEXT, Tables
from pipeline.windows import Windowed
from stages.algorithms.arrays import Ints, is_known, is_one_of, taken, with_values
from stages.algorithms.intervals import END, IS_TIMED, Intervals, bounds
from stages.analyze.structure.expert_kernels import expert_work
from stages.analyze.structure.kernel_labels import first_match, kernel_labels
from stages.analyze.structure.structure_options import StructureOptions
from stages.model.collective_names import AICPU_KERNEL, collective_kind, collective_kinds
from stages.model.communicating_kernels import (
    COMMUNICATING_KERNELS,
    EXPERT_KERNELS,
    CommunicatingKernel,
)
from stages.model.tables.communication import COLLECTIVES, IS_FUSED
from stages.model.tables.device import KERNELS
from stages.model.tables.structure import EXPERT_WORK

_SAME_SHARE = 0.8
"""Two rows of one kind that share this much of both their durations are one collective."""
_CUT_OFF_SHARE = 0.1
"""This share of the helper kernels may have lost their collective's row to the capture's edges."""
_KERNEL = ["device", "kernel_id"]
_OF_KERNEL = ("kernel_id", "step", "stream", "start_ns", "duration_ns", "launch_ns", "op_id")
_COLUMNS = ("device", "name", "op_type", *_OF_KERNEL)


def find_collectives(tables: Tables, options: StructureOptions, context: Context) -> Tables:
    """Find what a profile does not state: its steps, and communication that is not named so."""
    kernels, collectives = tables[KERNELS], tables[COLLECTIVES]
    if kernels.is_empty():
        return {KERNELS: kernels, COLLECTIVES: collectives, EXPERT_WORK: EXPERT_WORK.empty()}
    labels = kernel_labels(kernels)
    if options.infer_collectives:
        helpers = _helper_kernels(kernels)
        entries = [*options.communicating_kernels, *COMMUNICATING_KERNELS, *_served_ops(helpers)]
        found = _listed_kernels(kernels, labels, entries)
        if len(helpers):
            found = pl.concat([found, _lone_helpers(helpers, collectives, found)])
        if len(found):
            _note(found, context)
            kernels, collectives = _revised(kernels, collectives, found)
            labels = labels.clone().scatter(found["row"], None)
    products = is_known(first_match(labels, [*options.expert_kernels, *EXPERT_KERNELS]))
    exchanges = np.zeros(len(kernels), bool)
    if products.any():
        exchanges[_rows_of(kernels, collectives.filter(kind="all_to_all"))] = True
    return {
        KERNELS: kernels,
        COLLECTIVES: collectives,
        EXPERT_WORK: expert_work(kernels, products, exchanges),
    }


def _listed_kernels(
    kernels: pl.DataFrame, labels: pl.Series, entries: list[CommunicatingKernel]
) -> pl.DataFrame:
    """The kernels that are on the list, with their `row`, `kind` and `found_in`."""
    entry = first_match(labels, [one.pattern for one in entries])
    rows = np.flatnonzero(is_known(entry))
    entry_rows = taken(entry, rows).to_numpy()
    kinds = pl.Series([one.kind for one in entries], dtype=TEXT)
    places = pl.Series(["fused_kernel" if one.fused else "kernel" for one in entries], dtype=TEXT)
    found = with_values(
        _numbered(kernels, rows), kind=taken(kinds, entry_rows), found_in=taken(places, entry_rows)
    )
    return found.filter(IS_TIMED, pl.col("kind") != "none") if len(found) else found


def _helper_kernels(kernels: pl.DataFrame) -> pl.DataFrame:
    """The kernels that carry out a collective for HCCL, on the AI CPU or the vector cores."""
    helpers = _numbered(kernels, np.flatnonzero(is_one_of(kernels["role"], "in_collective")))
    is_named = pl.col("name").cast(pl.String).str.contains("A(iv|icpu)Kernel$")
    return helpers.filter(IS_TIMED, is_named) if len(helpers) else helpers


def _numbered(kernels: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """These rows of `kernels`, with their `row`."""
    return with_values(taken(kernels[list(_COLUMNS)], rows), row=rows)


def _served_ops(helpers: pl.DataFrame) -> list[CommunicatingKernel]:
    """A kernel named `<Op>Mc2AicpuKernel` shows that `<Op>` is fused, even if no list has it."""
    if helpers.is_empty():
        return []
    names = helpers["name"].unique().cast(pl.String).str.extract(r"^(\w+)Mc2AicpuKernel$")
    ops = names.drop_nulls().sort().to_frame("op").with_columns(kind=collective_kind(pl.col("op")))
    return [
        CommunicatingKernel.model_construct(pattern=f"^{op}$", kind=kind, fused=True)
        for op, kind in ops.iter_rows()
    ]


def _lone_helpers(
    helpers: pl.DataFrame, collectives: pl.DataFrame, listed: pl.DataFrame
) -> pl.DataFrame:
    """The helper kernels whose collective has no row, so that they must stand for it.

    A helper on the AI CPU may be done before its collective starts. So one that overlaps no
    collective is lone only if the device has clearly more helpers than collectives of its kind.
    """
    words = pl.concat_str(pl.col("name", "op_type").cast(pl.String), ignore_nulls=True)
    kinds = collective_kinds(helpers.select(words).to_series())
    helpers = helpers.with_columns(kind=kinds, found_in=pl.lit("kernel", TEXT))
    times = ("device", "kind", "start_ns", "duration_ns")
    owners = pl.concat([collectives.select(times), listed.select(times)])
    lone = []
    for (device, kind), own in helpers.group_by("device", "kind", maintain_order=True):
        fits = pl.col("kind").is_in([kind, "other"]) | (kind == "other")
        alike = owners.filter(fits, device=device)
        apart, unserved = _apart_from(own, alike), _apart_from(alike, own)
        is_lone = len(own) - len(alike) > _CUT_OFF_SHARE * len(own)
        # The last helper before such a collective is that collective's own.
        following = np.searchsorted(np.sort(bounds(unserved)[0]), bounds(apart)[0])
        serves = np.diff(following, append=len(unserved)) > 0
        lone.append(apart.filter(~serves & is_lone))
    # The helper of a fused op never stands for it: the op's kernel does.
    return pl.concat(lone).filter(~pl.col("name").cast(pl.String).str.contains("Mc2Aicpu"))


def _apart_from(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    starts, ends = bounds(rows)
    return rows.filter(Intervals.of(others).covered(starts - 1, ends + 1) == 0)


def _revised(
    kernels: pl.DataFrame, collectives: pl.DataFrame, found: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Both tables with the `found` kernels as collectives.

    Where a collective has a row already, the kernel takes that row over, with its group and its
    transfers. Other rows get new ids, so that those in `transfers` stay right.
    """
    twins = _twins(found, collectives)
    key = ["device", "collective_id"]
    replaced = _rows_of(kernels, collectives.join(twins, key, "semi"))
    taken_over = found.join(twins, _KERNEL).select(*key, *_OF_KERNEL, "kind", "found_in")
    last_ids = collectives.group_by("device").agg(last=pl.col("collective_id").max())
    added = (
        found.join(twins, _KERNEL, "anti")
        .join(last_ids, "device", "left")
        .sort("row")
        .with_columns(
            collective_id=pl.col("last").fill_null(-1) + 1 + pl.int_range(pl.len()).over("device")
        )
    )
    collectives = pl.concat([collectives.update(taken_over, on=key), COLLECTIVES.conform(added)])

    plain, fused = found.filter(~IS_FUSED)["row"], found.filter(IS_FUSED)["row"]
    role = kernels["role"].clone().scatter(replaced, "in_collective").scatter(plain, "collective")
    kind = kernels["kind"].clone().scatter(plain, None).scatter(fused, "matmul")
    return kernels.with_columns(role, kind), collectives.sort("device", "start_ns", "collective_id")


def _twins(found: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """The `collective_id` of each found kernel that the profile also lists as a collective.

    A timeline or a database lists a fused op's communication under the name of its helper kernel.
    """
    middle = (pl.col("start_ns") + pl.col("duration_ns") // 2).alias("middle")
    kernels = found.select(*_KERNEL, "kind", "start_ns", "duration_ns", middle).sort("middle")
    named = collectives.filter(IS_TIMED).select(
        *("device", "collective_id", "kind", middle),
        first="start_ns",
        last=END,
        is_helper=pl.col("name").cast(pl.String).str.contains(AICPU_KERNEL).fill_null(False),
    )
    first, last = pl.col("first"), pl.col("last")
    shared = pl.min_horizontal(last, END) - pl.max_horizontal(first, "start_ns")

    def nearest(rows: pl.DataFrame, *by: str) -> pl.DataFrame:
        pairs = rows.sort("middle").join_asof(
            kernels, on="middle", by=by, strategy="nearest", check_sortedness=False
        )
        return pairs.drop_nulls("kernel_id")

    pairs = [
        nearest(named.filter("is_helper"), "device").filter(2 * shared > last - first),
        nearest(named.filter(~pl.col("is_helper")), "device", "kind").filter(
            shared >= _SAME_SHARE * pl.max_horizontal(last - first, "duration_ns")
        ),
    ]
    twins = pl.concat(one.select(*_KERNEL, "collective_id") for one in pairs)
    return twins.unique(_KERNEL, keep="first", maintain_order=True)


def _rows_of(kernels: pl.DataFrame, collectives: pl.DataFrame) -> pl.Series:
    return kernels.select(_KERNEL).with_row_index("row").join(collectives, _KERNEL, "semi")["row"]


def _note(found: pl.DataFrame, context: Context) -> None:
    def types(rows: pl.DataFrame) -> str:
        names = rows.select(pl.coalesce("op_type", "name").cast(pl.String).unique().sort().head(4))
        return ", ".join(names.to_series().drop_nulls())

    plain, fused = found.filter(~IS_FUSED), found.filter(IS_FUSED)
    context.problems.note(
        context.profile.path,
        "communicating_kernels",
        len(plain),
        f"Ranks wait for each other in {types(plain)}, so these kernels count as collectives. "
        "`breakdown` and the vendor's files do not count them so.",
    )
    context.problems.note(
        context.profile.path,
        "fused_kernels",
        len(fused),
        f"Kernels that both compute and communicate: {types(fused)}. One profile cannot tell how "
        "much of them is waiting. They count as computing, less what exceeds the quickest rank.",
    )


FIND_COLLECTIVES = Stage(
    find_collectives,
    [KERNELS, COLLECTIVES],
    [KERNELS, COLLECTIVES, EXPERT_WORK],
    options=StructureOptions,
    all_steps=True,
    in_outline=True,
    windowed=Windowed.revising(
        find_collectives, KERNELS, *_COLUMNS, "role", "kind", "core", "input_shapes"
    ),
)
