"""Finds the AI CPU kernels that issue the sub-tasks of collectives, and the group of each."""

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import Ints, nullable, pick, span_holding
from stages.model.collective_names import AICPU_INIT
from stages.model.dump_metadata import dump_info
from stages.model.tables import aicpu, raw

_ORIGINS = ("op_type", "model_id", "step", "op_id", "launch_ns")
_LOGGED_TYPES = ("AI_CPU", "AICPU_D", "AICPU_H")


def own_groups(tables: Tables, unsent: pl.DataFrame) -> pl.DataFrame:
    """The rows of `group_streams` that are this device's, since a process may drive several.

    The entries tell by their group and rank. Without any, a work stream must have `unsent` tasks.
    """
    streams, entries = tables[aicpu.GROUP_STREAMS].unique(), tables[aicpu.ENTRIES]
    used = pl.concat([unsent["stream"].unique(), entries["stream"].unique()])
    streams = streams.filter(pl.col("stream").is_in(used.implode()))
    if tables[raw.DEVICE_INFO].height > 1 and entries.height:
        streams = streams.join(entries.select("group", rank="source"), ["group", "rank"], "semi")
    return streams.sort("group", "stream", "kernel_stream")


def issuing_kernels(tables: Tables, groups: pl.DataFrame, device: int | None) -> pl.DataFrame:
    """The kernels in start order, numbered by `issuer`, with their launch and their op info.

    `served` is the row of `host_collectives` whose call launched the kernel, and null for a fused
    op. `group` is null where only the kernel's entries can tell it.
    """
    matched, launches = tables[raw.MATCHED_TASKS], tables[raw.LAUNCHES]
    launch = matched["launch"].to_numpy()
    sent = pick((launches["runtime_type"] == "KERNEL_AICPU").to_numpy(), launch, False)
    logged = matched["device_type"].is_in(_LOGGED_TYPES).to_numpy()
    kernels = matched.filter(np.where(launch < 0, logged, sent))
    own = launches.select(
        *_ORIGINS,
        "serves_collective",
        name=pl.coalesce("name", "kernel"),
        served=pl.when(pl.col("served") >= 0).then("served"),
    )
    kernels = kernels.hstack(own.gather(nullable(kernels["launch"].to_numpy())))
    kernels = kernels.filter(pl.col("name").ne_missing(AICPU_INIT))

    infos, ends = (
        tables[table].with_columns(row=nullable(reporters(kernels, tables[table], tables)))
        for table in (aicpu.OP_INFOS, aicpu.MAIN_STREAM_ENDS)
    )
    infos = infos.sort("tick").unique("row", keep="first").select("row", "group", *raw.PAYLOAD)
    kernels = (
        kernels.with_row_index("row")
        .join(infos, "row", "left", maintain_order="left")
        .join(_kernel_streams(tables, groups, device), "stream", "left", maintain_order="left")
    )
    issues = pl.any_horizontal(
        pl.col("serves_collective", "on_kernel_stream").fill_null(False),
        pl.col("group").is_not_null(),
        pl.col("row").is_in(ends["row"].drop_nulls().implode()),
    )
    kernels = kernels.filter(issues)
    of_call = tables[raw.HOST_COLLECTIVES]["group"].gather(kernels["served"])
    # For an expanded collective, HCCL states a kernel stream that is not the kernel's.
    of_stream = pl.when(pl.col("served").is_null()).then("stream_group")
    return kernels.with_columns(
        group=pl.coalesce("group", of_call, of_stream),
        issuer=pl.int_range(pl.len(), dtype=pl.Int64),
    )


def _kernel_streams(tables: Tables, groups: pl.DataFrame, device: int | None) -> pl.DataFrame:
    """Each stream that fused ops' kernels run on, with its group if it has only one.

    Under capture, a kernel runs on the graph's stream that stands in for its own.
    """
    stated = groups.select("group", stream="kernel_stream")
    captured = (
        tables[raw.CAPTURED_STREAMS]
        .filter(device_id=device)
        .join(groups.select("group", original="kernel_stream"), "original")
    )
    group = pl.col("group")
    return (
        pl.concat([stated, captured.select("group", "stream")])
        .group_by("stream")
        .agg(stream_group=pl.when(group.n_unique() == 1).then(group.first()))
        .with_columns(on_kernel_stream=True)
    )


def reporters(kernels: pl.DataFrame, records: pl.DataFrame, tables: Tables) -> Ints:
    """For each record that a kernel wrote about itself, the row of that kernel's run, or -1."""
    # A stream runs one kernel at a time. V6 chips state no stream, and their task ids are unique.
    key = "task" if dump_info(tables).chip.is_v6 else "stream"
    spans = kernels.select(key, "tick", "end_tick")
    return span_holding(spans, records[key].to_numpy(), records["tick"].to_numpy())


def issuers_of_entries(entries: pl.DataFrame, kernels: pl.DataFrame, ends: pl.DataFrame) -> Ints:
    """For each entry, the `issuer` of its group that ran when it was issued, or -1.

    A fused op's kernel may run beside an expanded one's of the same group. The expanded one says
    when it issued its first and its last sub-task (`ends`), and those times are asked first.
    """
    issuing = ends.group_by("issuer").agg(first=pl.col("tick").min(), last=pl.col("tick").max())
    kernels = kernels.join(issuing, "issuer", "left", maintain_order="left")
    has_group, has_ends = pl.col("group").is_not_null(), pl.col("first").is_not_null()
    groups, ticks = entries["group"].to_numpy(), entries["tick"].to_numpy()
    issuers = np.full(entries.height, -1)
    for chosen, begin, end, keys in (
        (has_group & has_ends, "first", "last", groups),
        (has_group & ~has_ends, "tick", "end_tick", groups),
        (has_group & has_ends, "tick", "end_tick", groups),
        (~has_group, "tick", "end_tick", np.zeros_like(groups)),
    ):
        own, left = kernels.filter(chosen), np.flatnonzero(issuers < 0)
        rows = span_holding(
            own.select(pl.col("group").fill_null(0), begin, end), keys[left], ticks[left]
        )
        issuers[left] = pick(own["issuer"].to_numpy(), rows, -1)
    return issuers
