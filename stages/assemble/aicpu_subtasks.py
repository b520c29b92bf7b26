"""Joins the timed tasks of work streams to the AI CPU kernels that issued them.

A work stream is one that the AI CPU feeds, so the host has no record of its tasks. From level 1,
the AI CPU writes an entry for each. Without entries, a task goes to the op in whose time it ends.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Ints, count, first_from, nullable, pick
from stages.assemble.aicpu_kernels import issuers_of_entries, issuing_kernels, own_groups, reporters
from stages.assemble.task_columns import with_keys
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import if_many, lost_in_a_row
from stages.model.tables import aicpu, raw

_TIMED = ("key", "stream", "task", "device_type", "tick", "end_tick", "start_ns", "duration_ns")
_CUBE_SYNC = "C_CORE_SQE"
"""The task with which a fused op's main stream waits for the cube cores, or signals them."""


@dataclass(frozen=True)
class Issued:
    kernels: pl.DataFrame
    """As `issuing_kernels` gives them."""
    subtasks: pl.DataFrame
    """Those with a known `issuer`, in start order. `is_first` marks an expanded op's first."""
    keys: pl.Series
    """The task keys of all the kernels, and of every task on a work stream."""


class _WorkTasks:
    """The timed tasks that the host did not send, found by the ids that the AI CPU states."""

    def __init__(self, tables: Tables) -> None:
        unsent = tables[raw.MATCHED_TASKS].filter(pl.col("launch") < 0, pl.col("context") < 0)
        self.rows = with_keys(unsent).select(_TIMED)
        self._has_streams = not dump_info(tables).chip.is_v6
        # A flip that only one side has, as at the end of a capture, would part the two.
        issued, ran = tables[aicpu.ISSUED_FLIPS], tables[raw.DEVICE_FLIPS]
        self._issued_flips = issued.join(ran, ["stream", "number"], "semi")
        ran = ran.join(issued, ["stream", "number"], "semi")
        self._keys = self._batched(self.rows.select("stream", "task", "tick"), ran)

    def find(self, stated: pl.DataFrame, since: Array) -> Ints:
        """For each stream, task id and tick of issue: the first such task to end after `since`."""
        keys = self._batched(stated, self._issued_flips)
        return first_from(self._keys, self.rows["end_tick"].to_numpy(), keys, since)

    def _batched(self, ids: pl.DataFrame, flips: pl.DataFrame) -> Ints:
        """One number for a stream, a task id and the number of the stream's last flip."""
        streams, tasks, ticks = (column.to_numpy().astype(np.int64) for column in ids)
        if not self._has_streams:
            return np.asarray(tasks)
        flip_streams = flips["stream"].to_numpy().astype(np.int64)
        numbers = np.zeros(len(tasks), np.int64)
        if flips.height:
            last = first_from(flip_streams, -flips["tick"].to_numpy(), streams, -ticks)
            numbers += pick(flips["number"].to_numpy(), last, 0)
        return np.asarray(streams << 32 | numbers << 16 | tasks)


def find_issued(tables: Tables, context: Context) -> Issued:
    work = _WorkTasks(tables)
    groups = own_groups(tables, work.rows)
    kernels = with_keys(issuing_kernels(tables, groups, context.device))
    ends = tables[aicpu.MAIN_STREAM_ENDS]
    ends = ends.with_columns(issuer=reporters(kernels, ends, tables)).filter(pl.col("issuer") >= 0)
    since = kernels["tick"].to_numpy()[ends["issuer"].to_numpy()]
    ends = ends.with_columns(row=work.find(ends.select("sub_stream", "sub_task", "tick"), since))

    entries = _matched_entries(tables[aicpu.ENTRIES], kernels, ends, work)
    described = entries.filter(pl.col("row") >= 0, pl.col("issuer") >= 0)
    # Of entries that name one task, the earlier ones' own tasks were not logged.
    described = described.filter(pl.col("row").is_last_distinct())
    stated = described.unique("issuer", keep="first").select("issuer", of_entries="group")
    kernels = kernels.join(stated, "issuer", "left", maintain_order="left")
    kernels = kernels.with_columns(group=pl.coalesce("group", "of_entries"))
    described = described.filter(pl.col("group") == kernels["group"].gather(described["issuer"]))

    tasks = work.rows.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int64))
    has_entry = tasks["row"].is_in(entries["row"].implode())
    streams = pl.concat([groups["stream"], entries["stream"].unique()])
    on_work_stream = tasks["stream"].is_in(streams.implode()) | has_entry
    bare = tasks.filter(on_work_stream & ~has_entry)
    by_time = _by_time(bare, kernels.filter(pl.col("of_entries").is_null()), ends, tasks, groups)
    owned = pl.concat(
        [described.select("row", "issuer", "stream", *aicpu.SUBTASK_DETAILS), by_time],
        how="diagonal",
    ).sort("row")
    subtasks = owned.hstack(tasks.drop("row", "stream")[owned["row"]])

    _report(tables, tasks.filter(on_work_stream), has_entry.filter(on_work_stream), context)
    note_unmatched(entries.height - described.height, tables, context)
    keys = pl.concat([kernels["key"], tasks["key"].filter(on_work_stream)])
    return Issued(kernels, _with_planes(subtasks, kernels, ends), keys)


def _matched_entries(
    entries: pl.DataFrame, kernels: pl.DataFrame, ends: pl.DataFrame, work: _WorkTasks
) -> pl.DataFrame:
    """The entries in order of issue, each with its `issuer` and its `row` of the work tasks."""
    entries = entries.sort("tick", maintain_order=True)
    issuers = issuers_of_entries(entries, kernels, ends)
    since = kernels["tick"].gather(nullable(issuers)).fill_null(entries["tick"]).to_numpy()
    rows = work.find(entries.select("stream", "task", "tick"), since)
    return entries.with_columns(issuer=issuers, row=rows)


def _by_time(
    bare: pl.DataFrame,
    kernels: pl.DataFrame,
    ends: pl.DataFrame,
    tasks: pl.DataFrame,
    groups: pl.DataFrame,
) -> pl.DataFrame:
    """Give `bare` tasks, which have no entry, to the first of `kernels` whose op they end in.

    An expanded op lasts from its first to its last sub-task, since its kernel may leave early. A
    fused op lasts as long as its kernel.
    """
    found = ends.filter(pl.col("row") >= 0).select("issuer", "is_first", "row")
    spans = (
        found.hstack(tasks.select("tick", "end_tick")[found["row"]])
        .group_by("issuer")
        .agg(
            begin=pl.col("tick").filter("is_first").min(),
            end=pl.col("end_tick").filter(~pl.col("is_first")).max(),
        )
    )
    ops = kernels.join(spans, "issuer", "left").select(
        "issuer",
        "group",
        begin=pl.coalesce("begin", "tick"),
        end=pl.coalesce("end", pl.when(pl.col("served").is_null()).then("end_tick")),
    )
    candidates = bare.join(groups.select("group", "stream").unique(), "stream")
    joined = candidates.sort("end_tick", "group").join_asof(
        ops.drop_nulls().sort("end", "issuer"),
        left_on="end_tick",
        right_on="end",
        by="group",
        strategy="forward",
        check_sortedness=False,
    )
    inside = joined.filter(pl.col("begin") <= pl.col("end_tick")).sort("begin", "issuer")
    return inside.unique("row", keep="last").select("row", "issuer", "stream")


def _with_planes(subtasks: pl.DataFrame, kernels: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """Add `is_first`, `is_master` and `plane`. The main stream is plane 0, or 1 after the host's.

    The other streams of a group follow, in the order in which their first tasks end.
    """
    row, stream = pl.col("row"), pl.col("stream")
    shows_main = row.is_in(ends["row"].implode()) | (pl.col("device_type") == _CUBE_SYNC)
    own = kernels.select("group", main_plane=pl.col("served").is_not_null().cast(pl.Int32))
    subtasks = subtasks.hstack(own[subtasks["issuer"]]).with_columns(
        is_first=row.is_in(ends.filter("is_first")["row"].implode()),
        shown=pl.when(shows_main).then(stream),
    )
    shown = pl.col("shown").drop_nulls().first()
    main = pl.coalesce(shown.over("issuer"), shown.over("group"))
    subtasks = subtasks.with_columns(is_master=stream.eq_missing(main))
    others = (
        subtasks.filter(~pl.col("is_master"))
        .group_by("group", "stream")
        .agg(pl.col("end_tick").min())
        .sort("end_tick", "stream")
        .select("group", "stream", place=pl.int_range(1, pl.len() + 1).over("group"))
    )
    place = pl.when("is_master").then(0).otherwise("place")
    return subtasks.join(others, ["group", "stream"], "left", maintain_order="left").with_columns(
        plane=pl.col("main_plane") + place
    )


def note_unmatched(number: int, tables: Tables, context: Context) -> None:
    detail = "skipped: sub-tasks of the AI CPU whose task, kernel or collective is not in the log."
    folder = device_info(tables, context.device).folder
    context.problems.note(folder, "unmatched_subtasks", number, detail)


def _report(tables: Tables, tasks: pl.DataFrame, has_entry: pl.Series, context: Context) -> None:
    """Report the tasks of work streams whose entries are lost. Level 0 has no entries."""
    if dump_info(tables).level_0:
        return
    path = device_info(tables, context.device).folder / "data" / "aicpu.data"
    ticks, found = tasks["tick"].to_numpy(), has_entry.to_numpy()
    if not found.any():
        detail = "transfers have no size or link. aicpu.data has none, or the file is lost."
        context.problems.note(path, "absent_records", if_many(len(found), 0), detail)
        return
    # The AI CPU holds entries back for a while, so a healthy capture may lack the last ones.
    inside = (ticks > ticks[found].min()) & (ticks < ticks[found].max())
    detail = "a run of the AI CPU's sub-tasks is not in aicpu.data. Copy the dump again."
    lost = lost_in_a_row(ticks, ~found & inside, found)
    context.problems.damage(path, "lost_records", lost, detail)
    detail = (
        "the first or last sub-tasks of the AI CPU are not in aicpu.data, and have no size. The "
        "capture cut them off, or else slices are lost."
    )
    at_edges = if_many(count(~found & ~inside), count(found))
    context.problems.note(path, "unmatched_at_edge", at_edges, detail)
