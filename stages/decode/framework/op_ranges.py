"""The host's ops: ranges, garbage collections and module calls."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.arrays import count, with_values
from stages.algorithms.intervals import bounds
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
    yield from read_ranges(folder, in_full)
    yield _collections(folder)


def report_lost_ops(folder: FrameworkFolder, ops: Spilled, jobs: Spilled) -> None:
    """Report ranges that stop while their threads go on putting jobs in the task queue."""
    path = folder.path / framework_records.OP_RANGE_FILE
    if not ops.height:
        detail = "Jobs were queued, but no op is known. Ops were not recorded, or the file is lost."
        folder.problems.note(path, "absent_records", if_many(jobs.height, 0), detail)
        return
    last_ns = max(bounds(part)[1].max() for part in ops.frames("start_ns", "duration_ns"))
    is_late = jobs.read("queued_ns").to_series() > last_ns
    late = count(is_late.to_numpy())
    if if_many(late, jobs.height - late):
        threads = jobs.read("op_thread", where=is_late).to_series()
        lost = int(threads.is_in(ops.distinct("thread").implode()).sum())
        detail = "Jobs queued after the last op of this file. Steps may be missing. Copy it again."
        folder.problems.damage(path, "lost_records", if_many(lost, jobs.height - lost), detail)


def read_ranges(folder: FrameworkFolder, in_full: bool) -> Iterator[pl.DataFrame]:
    """The file's ranges from last to first, in one or more frames."""
    texts = ("name", "shapes", "dtypes", "stack") if in_full else ("name",)
    records = folder.tagged(framework_records.OP_RANGE_FILE, framework_records.OP_RANGES, *texts)
    if records is None:
        yield _OPS.empty()
        return
    # A range is written when it ends. Reversed, the outer of two with equal times is first.
    for run in reversed(folder.storage.runs(records)):
        yield _as_ops(run.read().reverse(), in_full)


def _as_ops(records: pl.DataFrame, in_full: bool) -> pl.DataFrame:
    starts = records["start"]
    ops = with_values(records, start_ns=starts, duration_ns=records["end"] - starts)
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
