"""Leaves out the `FRAMEWORK` records that a selection of steps or of a time does not need.

Only the times and threads of all records are read. Those in and around the selection are then
decoded, and so are the few at each step's edges, so that every kernel keeps its step. Files that
show a sign of damage are decoded whole, which also reports it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pipeline.problems import Problems
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Flags, Ints, count, find, is_sorted, order_by
from stages.algorithms.intervals import Intervals, bounds
from stages.decode.framework.chosen_time import chosen_time
from stages.decode.framework.framework_folder import FrameworkFolder, Skim
from stages.decode.framework.op_ranges import read_ranges
from stages.decode.framework.parse_records import index_records
from stages.decode.framework.record_index import IS_NUMBERED, RecordIndex
from stages.formats import framework_records
from stages.formats.framework_records import (
    OP_MARK_FILE,
    OP_MARKS,
    OP_RANGE_FILE,
    OP_RANGES,
    Tagged,
)
from stages.model.host_ops import profiler_steps
from stages.model.lost_records import if_many
from stages.model.needed_ops import inside_or_around, reach
from stages.model.row_ids_and_steps import in_op_order
from stages.model.tables.ranges import MARKED_RANGES


@dataclass(frozen=True)
class _Records:
    """Some fields of the records of a file that have a time. Times are epoch nanoseconds."""

    index: RecordIndex
    is_timed: Flags
    fields: dict[str, Array]

    def only(self, is_kept: Flags) -> RecordIndex:
        """Records with no time stay, so that the reader counts them."""
        flags = ~self.is_timed
        flags[self.is_timed] = is_kept
        return self.index.where(flags)


@dataclass(frozen=True)
class _Jobs:
    """Each array has an entry for each job of the task queue that has all four of its marks."""

    marks: list[Ints]
    """The rows of the start and the end of its enqueue, and of its dequeue."""
    queued_ns: Ints
    first_ns: Ints
    last_ns: Ints
    threads: Ints


def skimmed(
    folder: FrameworkFolder, tables: Tables, modules: pl.DataFrame | None, marked: pl.DataFrame
) -> FrameworkFolder:
    """`folder`, set to read only what the selection needs, if that can be told.

    `modules` are the module calls, and `marked` the steps that the devices marked.
    """
    ops = _timed(folder, OP_RANGE_FILE, OP_RANGES, ("start", "end"), "thread", "scope", IS_NUMBERED)
    # Only its scope tells a range of the program, which may begin a step, from an op.
    if ops is None or "scope" not in ops.fields:
        return folder
    starts, ends = ops.fields["start"], ops.fields["end"]
    is_range = ops.fields[IS_NUMBERED] | (ops.fields["scope"] == framework_records.USER_SCOPE)
    steps = _host_steps(folder, ops.only(is_range))
    spans = chosen_time(steps if steps.height else marked, tables, folder.context)
    if spans is None:
        return folder
    for others in (modules, tables[MARKED_RANGES]):
        spans = spans if others is None else reach(spans, *bounds(others))
    spans = reach(spans, starts, ends)
    step_starts, step_ends = bounds(steps)
    edges = np.union1d(step_starts, step_ends + 1)

    records = {}
    if (folder.path / OP_MARK_FILE).exists():
        marks = _timed(folder, OP_MARK_FILE, OP_MARKS, ("time",), "kind", "correlation", "thread")
        jobs = _jobs(marks.fields) if marks else None
        if marks is None or jobs is None or _outlast(jobs, int(ends.max())):
            return folder
        is_chosen = spans.covered(jobs.first_ns - 1, jobs.last_ns + 1) > 0
        records[OP_MARK_FILE] = marks.only(_needed_marks(marks, jobs, is_chosen, edges))
        # What runs in the chosen time may have been queued before it, by an op that is needed too.
        spans |= Intervals.union(jobs.first_ns[is_chosen], jobs.last_ns[is_chosen])
    is_kept = is_range | inside_or_around(spans, step_starts, ops.fields["thread"], starts, ends)
    is_kept |= _beside(edges, ops.fields["thread"], starts, ends)
    records[OP_RANGE_FILE] = ops.only(is_kept)
    return replace(folder, skim=Skim(spans, records, np.sort(starts[~is_kept])))


def _timed(
    folder: FrameworkFolder,
    name: str,
    layouts: Sequence[Tagged],
    times: tuple[str, ...],
    *others: str,
) -> _Records | None:
    """None if the file has no record, a time that is not of this capture, or may repeat itself."""
    found = index_records(folder.path / name, layouts, (*times, *others))
    if found is None or not found[0].starts.size:
        return None
    index, fields = found
    ticks = fields[times[0]]
    if ((ticks[1:] == ticks[0]) & (ticks[:-1] != ticks[0])).any():
        return None
    is_timed = (ticks != 0) & (fields[times[-1]] != 0)
    if not is_timed.all():
        fields = {field: values[is_timed] for field, values in fields.items()}
    first, last = fields[times[0]], fields[times[-1]]
    if not len(first) or (first > last).any():
        return None
    clock = folder.record_clock.clock_of(first)
    if not folder.record_clock.holds(clock, np.array([first.min(), last.max()])).all():
        return None
    return _Records(index, is_timed, fields | {one: clock.wall_ns(fields[one]) for one in times})


def _host_steps(folder: FrameworkFolder, ranges: RecordIndex) -> pl.DataFrame:
    """These records are read again with the others, so their problems are reported then."""
    only = Skim(Intervals.empty(), {OP_RANGE_FILE: ranges}, np.zeros(0, np.int64))
    quiet = replace(folder, context=replace(folder.context, problems=Problems()), skim=only)
    return profiler_steps(in_op_order(pl.concat(read_ranges(quiet, in_full=False))))


def _beside(edges: Ints, threads: Ints, starts: Ints, ends: Ints) -> Flags:
    """The ops that hold one of the sorted `edges`, and each thread's last before it and first
    after it. A launch has the step in which its thread last began or ended an op."""
    places = edges.searchsorted(starts)
    holds_edge = np.append(edges, np.iinfo(np.int64).max)[places] <= ends
    groups = pl.Series(threads).unique().sort().to_numpy().searchsorted(threads)
    groups *= len(edges) + 1
    groups += places
    groups[holds_edge] = -1
    firsts = np.full(int(groups.max()) + 2, np.iinfo(np.int64).max)
    lasts = np.zeros_like(firsts)
    np.minimum.at(firsts, groups, starts)
    np.maximum.at(lasts, groups, ends)
    return np.asarray(holds_edge | (starts == firsts[groups]) | (ends == lasts[groups]))


def _jobs(marks: dict[str, Array]) -> _Jobs | None:
    """None unless the marks can be paired without their names: on each thread they are in time
    order, no start follows a start, and no two jobs share a correlation id."""
    kinds, times, threads = marks["kind"], marks["time"], marks["thread"]
    pairs = []
    for start, end in (
        (framework_records.ENQUEUE_START, framework_records.ENQUEUE_END),
        (framework_records.DEQUEUE_START, framework_records.DEQUEUE_END),
    ):
        rows = np.flatnonzero((kinds == start) | (kinds == end))
        if not is_sorted(own_threads := threads[rows]):
            order = order_by(own_threads)
            rows, own_threads = rows[order], own_threads[order]
        own_times, is_start = times[rows], (kinds == start)[rows]
        continues = own_threads[1:] == own_threads[:-1]
        is_odd = (own_times[1:] < own_times[:-1]) | (is_start[1:] & is_start[:-1])
        places = np.flatnonzero(continues & is_start[:-1])
        starts, ends = rows[places], rows[1:][places]
        if not is_sorted(ids := marks["correlation"][ends]):
            order = order_by(ids)
            starts, ends, ids = starts[order], ends[order], ids[order]
        has_other_name = marks["length"][starts] != marks["length"][ends]
        if (is_odd & continues).any() or (ids[1:] == ids[:-1]).any() or has_other_name.any():
            return None
        pairs.append((starts, ends, ids))
    (queued, queued_end, queued_ids), (begun, ended, ids) = pairs
    enqueues = find(queued_ids, ids)
    begun, ended, enqueues = (rows[enqueues >= 0] for rows in (begun, ended, enqueues))
    queued, queued_end = queued[enqueues], queued_end[enqueues]
    queued_ns = times[queued]
    first_ns, last_ns = np.minimum(queued_ns, times[begun]), np.maximum(queued_ns, times[ended])
    return _Jobs([queued, queued_end, begun, ended], queued_ns, first_ns, last_ns, threads[ended])


def _outlast(jobs: _Jobs, last_op_end_ns: int) -> bool:
    """Whether so many jobs follow the last op that ops may be lost."""
    late = count(jobs.queued_ns > last_op_end_ns)
    return if_many(late, len(jobs.queued_ns) - late) > 0


def _needed_marks(marks: _Records, jobs: _Jobs, is_chosen: Flags, edges: Ints) -> Flags:
    """A job that is queued and run within one step gives its kernels the step that they have
    without it. One job of each thread stays, to show that the thread serves the queue."""
    changes_step = edges.searchsorted(jobs.first_ns, "right") != edges.searchsorted(
        jobs.last_ns, "right"
    )
    is_first = pl.Series(jobs.threads).is_first_distinct().to_numpy()
    skipped = np.flatnonzero(~(is_chosen | changes_step | is_first))
    is_kept = np.ones(len(marks.fields["time"]), bool)
    for rows in jobs.marks:
        is_kept[rows[skipped]] = False
    return is_kept
