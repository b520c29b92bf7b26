"""The host's ops: ranges, garbage collections and module calls."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.arrays import filtered, with_values
from stages.decode.framework.framework_folder import FrameworkFolder
from stages.formats import framework_records
from stages.model.host_ops import AUTOGRAD, frames_as_lines, kind_of_op
from stages.model.lost_records import if_many
from stages.model.row_ids_and_steps import in_op_order
from stages.model.tables.host import HOST_OPS
from stages.model.tables.ranges import OP_SPANS

_OPS = replace(HOST_OPS, columns=[*HOST_OPS.columns, OP_SPANS.columns[-1]])


def read_ops(folder: FrameworkFolder, modules: pl.DataFrame | None, in_full: bool) -> Spilled:
    """`host_ops` with `is_user_range`, and no `step` yet. Shapes and call stacks need `in_full`."""
    # Every kind is read either way, so that an `op_id` does not depend on the tables wanted.
    storage = folder.storage
    parts = (one for part in _parts(folder, modules, in_full) for one in storage.slices(part))
    ops = storage.joined(map(_OPS.conform, parts))
    ops = storage.by_key(in_op_order, (ops, pl.col("start_ns")))
    if folder.skim is None:
        return ops.with_row_numbers("op_id")
    skipped = folder.skim.skipped_starts_ns.searchsorted(
        ops.read("start_ns").to_series().to_numpy()
    )
    return ops.with_columns(storage.keep(pl.DataFrame({"op_id": np.arange(ops.height) + skipped})))


def _parts(
    folder: FrameworkFolder, modules: pl.DataFrame | None, in_full: bool
) -> Iterator[pl.DataFrame]:
    yield _OPS.empty() if modules is None else modules
    yield read_ranges(folder, in_full)
    yield _collections(folder)


def report_lost_ops(folder: FrameworkFolder, ops: pl.DataFrame, jobs: pl.DataFrame) -> None:
    """Report ranges that stop while their threads go on putting jobs in the task queue."""
    path = folder.path / framework_records.OP_RANGE_FILE
    if ops.is_empty():
        detail = "Jobs were queued, but no op is known. Ops were not recorded, or the file is lost."
        folder.problems.note(path, "absent_records", if_many(len(jobs), 0), detail)
        return
    late = filtered(jobs, jobs["queued_ns"] > (ops["start_ns"] + ops["duration_ns"]).max())
    if if_many(len(late), len(jobs) - len(late)):
        lost = int(late["op_thread"].is_in(ops["thread"].unique().implode()).sum())
        detail = "Jobs queued after the last op of this file. Steps may be missing. Copy it again."
        folder.problems.damage(path, "lost_records", if_many(lost, len(jobs) - lost), detail)


def read_ranges(folder: FrameworkFolder, in_full: bool) -> pl.DataFrame:
    texts = ("name", "shapes", "dtypes", "stack") if in_full else ("name",)
    records = folder.tagged(framework_records.OP_RANGE_FILE, framework_records.OP_RANGES, *texts)
    if records is None:
        return _OPS.empty()
    # A range is written when it ends. Reversed, the outer of two with equal times is first.
    ops = records.reverse()
    ops = with_values(ops, start_ns=ops["start"], duration_ns=ops["end"] - ops["start"])
    ops = ops.with_columns(kind=kind_of_op(ops["name"]), **AUTOGRAD)
    if "scope" in ops:
        ops = with_values(ops, is_user_range=ops["scope"] == framework_records.USER_SCOPE)
    if not in_full:
        return ops
    stacks = frames_as_lines(ops["stack"])
    return with_values(
        ops, input_shapes=ops["shapes"], input_dtypes=ops["dtypes"], call_stack=stacks
    )


def _collections(folder: FrameworkFolder) -> pl.DataFrame:
    records = folder.bare(framework_records.GC_FILE, framework_records.GC_RECORD)
    if records is None:
        return _OPS.empty()
    return records.select(
        "thread",
        name=pl.lit("GC", TEXT),
        kind=pl.lit("gc", TEXT),
        start_ns="start",
        duration_ns=pl.col("end") - pl.col("start"),
    )
