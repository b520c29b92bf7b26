"""Adds what the AI CPU issued to the collectives that the host recorded.

An expanded collective already has a run, made of the host's two tasks, and gains its sub-tasks. A
fused op has only its kernel, and becomes a run of its own.
"""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.table import Tables
from stages.algorithms.arrays import pick
from stages.algorithms.intervals import END
from stages.assemble.aicpu_subtasks import Issued, find_issued, note_unmatched
from stages.assemble.run_names import named_runs
from stages.assemble.task_columns import with_origins
from stages.model.collective_names import AICPU_KERNEL
from stages.model.dump_metadata import device_info
from stages.model.tables import aicpu, raw
from stages.model.tables.host import STEPS

_RECORDS = (aicpu.ENTRIES, aicpu.OP_INFOS, aicpu.MAIN_STREAM_ENDS)
AICPU_NEEDS = (
    *(*_RECORDS, aicpu.GROUP_STREAMS, aicpu.ISSUED_FLIPS),
    *(raw.DEVICE_FLIPS, raw.CAPTURED_STREAMS),
)


def may_have_aicpu_collectives(tables: Tables) -> bool:
    return any(tables[table].height for table in (*_RECORDS, aicpu.GROUP_STREAMS))


def with_aicpu_collectives(of_host: Tables, tables: Tables, context: Context) -> Tables:
    """`of_host` has `collective_runs`, and `subtasks` if wanted. Both are numbered anew."""
    if not _ai_cpu_communicated(tables):
        return {**of_host, aicpu.AICPU_TASKS: aicpu.AICPU_TASKS.empty()}
    issued, runs = find_issued(tables, context), of_host[raw.COLLECTIVE_RUNS]
    kernels = _with_spans(issued)
    expanded = _runs_served(kernels.drop_nulls("served"), runs)
    fused = _own_runs(kernels.filter(pl.col("served").is_null()), tables, context)
    fused = fused.with_columns(collective_id=runs.height + pl.int_range(pl.len(), dtype=pl.Int64))

    runs = pl.concat([_with_op_infos(runs, expanded), raw.COLLECTIVE_RUNS.conform(fused)])
    runs = runs.sort("start_ns", "collective_id")
    new_ids = np.argsort(runs["collective_id"].to_numpy())
    owners = pl.concat(one.select("issuer", "collective_id") for one in (expanded, fused))
    subtasks = issued.subtasks.join(owners, "issuer", maintain_order="left")
    note_unmatched(issued.subtasks.height - subtasks.height, tables, context)
    subtasks = subtasks.with_columns(collective_id=new_ids[subtasks["collective_id"].to_numpy()])
    rest = issued.keys.to_frame().join(subtasks, "key", "anti", maintain_order="left")
    tasks = pl.concat([subtasks, rest], how="diagonal").with_columns(device=context.device)
    given = {
        raw.COLLECTIVE_RUNS: runs.with_columns(collective_id=np.arange(runs.height)),
        aicpu.AICPU_TASKS: aicpu.AICPU_TASKS.conform(tasks),
    }
    if raw.SUBTASKS in of_host:
        # The host's two tasks only start an expanded collective and wait for its end.
        sent = of_host[raw.SUBTASKS]
        handed_over = pl.col("collective_id").is_in(expanded["collective_id"].implode())
        given[raw.SUBTASKS] = sent.with_columns(
            is_master=pl.col("is_master") & ~handed_over,
            collective_id=pick(new_ids, sent["collective_id"].to_numpy(), -1),
        )
    return given


def _ai_cpu_communicated(tables: Tables) -> bool:
    """Whether the AI CPU left records of collectives, or a work stream ran a task.

    That a group lists work streams shows nothing: it lists them even if it never uses them.
    """
    if any(tables[table].height for table in _RECORDS):
        return True
    listed = tables[aicpu.GROUP_STREAMS]["stream"]
    return len(listed) > 0 and tables[raw.MATCHED_TASKS]["stream"].is_in(listed.implode()).any()


def _with_spans(issued: Issued) -> pl.DataFrame:
    """The kernels that have sub-tasks, each with the time from `first_ns` to `last_ns`.

    That is the time of its main stream, without a first wait, which may begin long before the op.
    """
    sets_time = pl.col("is_master") & ~pl.col("is_first")
    spans = (
        issued.subtasks.with_columns(end_ns=END, sets_time=sets_time)
        .filter(pl.col("sets_time") | ~pl.col("sets_time").any().over("issuer"))
        .group_by("issuer")
        .agg(first_ns=pl.col("start_ns").min(), last_ns=pl.col("end_ns").max())
    )
    return issued.kernels.join(spans, "issuer", maintain_order="left")


def _runs_served(kernels: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Add the `collective_id` of the call that launched each kernel.

    A captured call has a run for each replay. The kernel's is the one that ends with its sub-tasks.
    """
    ends = runs.select("collective_id", served="collective", begin_ns="start_ns", end_ns=END)
    joined = kernels.sort("last_ns").join_asof(
        ends.sort("end_ns"),
        left_on="last_ns",
        right_on="end_ns",
        by="served",
        strategy="nearest",
        check_sortedness=False,
    )
    overlap = (pl.col("first_ns") <= pl.col("end_ns")) & (pl.col("last_ns") >= pl.col("begin_ns"))
    return joined.drop_nulls("collective_id").filter(overlap | ~pl.col("replayed"))


def _with_op_infos(runs: pl.DataFrame, expanded: pl.DataFrame) -> pl.DataFrame:
    """Fill in from the AI CPU's description of a collective what the host's lacks."""
    stated = expanded.unique("collective_id", keep="first").select(
        "collective_id", pl.col("group").cast(pl.String), *raw.PAYLOAD
    )
    own = runs.select("collective_id").join(stated, "collective_id", "left", maintain_order="left")
    return runs.with_columns(
        runs[name].fill_null(own[name].cast(runs[name].dtype)) for name in ("group", *raw.PAYLOAD)
    )


def _own_runs(kernels: pl.DataFrame, tables: Tables, context: Context) -> pl.DataFrame:
    """A run for each kernel that no collective of the host launched, named after the kernel."""
    begin_ns = device_info(tables, context.device).begin_ns
    # Launches are in the order in which they were sent. A kernel with none counts after them all.
    after_all = tables[raw.LAUNCHES].height + pl.col("issuer")
    order = pl.when(pl.col("launch") >= 0).then("launch").otherwise(after_all) + 1
    runs = kernels.with_columns(
        name=pl.col("name").cast(pl.String).fill_null(AICPU_KERNEL),
        task_group="group",
        collective=order,
        tick=order,
        counted=pl.col("start_ns") > begin_ns,
        start_ns="first_ns",
        duration_ns=pl.col("last_ns") - pl.col("first_ns"),
    )
    runs = named_runs(runs.sort("collective", "run")).filter(pl.col("last_ns") >= begin_ns)
    return with_origins(runs, tables[STEPS]).with_columns(
        device=context.device, collective=None, exact_duration="duration_ns", unlisted=True
    )
