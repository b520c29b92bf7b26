"""Makes `host_tasks`: each task that the host sent, once for every key that the device logs.

An FFTS+ task has several contexts, and the device logs each of them, and the task as a whole.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pipeline.table import Tables
from stages.algorithms.arrays import (
    Flags,
    Ints,
    filtered,
    find,
    frame_of,
    order_by,
    pick,
    places,
    run_starts,
    taken,
)
from stages.assemble.span_levels import HostTree
from stages.model.tables import raw

_NO_CONTEXT = -1


@dataclass(frozen=True)
class Contexts:
    """Lists of contexts, end to end. Task i has `counts[i]` of them, from `firsts[i]` on."""

    ids: Ints
    firsts: Ints
    counts: Ints


def op_contexts(tree: HostTree, lists: pl.DataFrame, is_v6: bool) -> Contexts:
    """The contexts of each compute task of the track, from `lists`, the `context_lists` table."""
    heads = np.flatnonzero(lists["place"].to_numpy() == 0)
    records = taken(lists[["thread", "tick"]], heads)
    last = tree.nodes.last_of(records, tree.nodes.outermost(records))
    can_have = tree.is_compute & ~tree.has_type("KERNEL_AICPU", "STARS_COMMON") & (not is_v6)
    record = np.where(can_have, last[tree.node], -1)
    firsts = pick(heads, record, -1)
    counts = pick(np.diff(heads, append=lists.height), record, 0)
    return Contexts(lists["context"].to_numpy(), firsts, counts)


def host_tasks(
    tree: HostTree, tables: Tables, of_ops: Contexts, described: Flags, is_v6: bool
) -> pl.DataFrame:
    """A row for each task as a whole, then for each context of an op, then of an HCCL call."""
    size = tree.track.height
    infos = _HcclInfos.of(tree, tables[raw.HCCL_TASKS])
    ranges = tables[raw.CONTEXT_RANGES]
    of_calls = _call_contexts(tree, ranges.clear() if is_v6 else ranges)
    bare_mix = tree.is_bare & tree.has_type("KERNEL_MIX_AIC", "KERNEL_MIX_AIV") & (not is_v6)
    alone = tree.is_subtask & (of_calls.counts == 0)
    # A call that describes several sub-tasks and gives no contexts sends them under one key.
    copies = np.where(alone & ~tree.is_compute, np.maximum(pick(infos.counts, tree.call, 1), 1), 1)
    copies[(tree.call >= 0) & (tree.node < 0)] = 0
    whole = np.repeat(np.arange(size), copies)
    op_launch, op_context = _expand(of_ops)
    call_launch, call_context = _expand(of_calls)
    in_op, in_call = np.ones(len(op_launch), bool), np.ones(len(call_launch), bool)

    launch = np.concatenate([whole, op_launch, call_launch])
    columns = {
        name: tree.track[name].to_numpy()[launch] for name in ("device", "stream", "task", "batch")
    }
    columns |= {
        "launch": launch.astype(np.int32),
        "context": np.concatenate(
            [np.where(bare_mix, np.int32(0), _NO_CONTEXT)[whole], op_context, call_context],
            dtype=np.int32,
        ),
        "is_op": np.concatenate(
            [(described & (of_ops.counts == 0))[whole], described[op_launch], ~in_call]
        ),
        "is_subtask": np.concatenate([alone[whole], ~in_op, in_call]),
        "hccl_row": np.concatenate(
            [
                pick(infos.firsts, np.where(alone, tree.call, -1), -1)[whole],
                np.full(len(op_launch), -1),
                infos.row_of(tree.call[call_launch], call_context),
            ],
            dtype=np.int32,
        ),
    }
    return frame_of(raw.HOST_TASKS, columns)


def _expand(contexts: Contexts) -> tuple[Ints, Ints]:
    """The track row and the context id of every context."""
    launches = np.flatnonzero(contexts.counts)
    counts = contexts.counts[launches]
    rows = np.repeat(contexts.firsts[launches], counts) + places(counts)
    return np.repeat(launches, counts), contexts.ids[rows]


def _call_contexts(tree: HostTree, ranges: pl.DataFrame) -> Contexts:
    """The contexts of each sub-task of a collective, from the ranges that its HCCL call gave."""
    call = tree.calls.innermost(ranges)
    ranges, call = filtered(ranges, call >= 0), call[call >= 0]
    lengths = (ranges["last"] - ranges["first"] + 1).to_numpy()
    keys = np.sort(np.repeat((call << 16) + ranges["first"].to_numpy(), lengths) + places(lengths))
    keys = keys[run_starts(keys)]
    counts = np.bincount(keys >> 16, minlength=tree.calls.spans.height)
    own = np.where(tree.is_subtask & ~tree.is_compute, tree.call, -1)
    return Contexts(keys & 0xFFFF, pick(np.cumsum(counts) - counts, own, -1), pick(counts, own, 0))


@dataclass(frozen=True)
class _HcclInfos:
    """Finds the last row of `hccl_tasks` for an HCCL call and a context."""

    keys: Ints
    rows: Ints
    firsts: Ints
    """For each call, the row of its lowest context. `counts` says how many contexts it has."""
    counts: Ints

    @classmethod
    def of(cls, tree: HostTree, records: pl.DataFrame) -> "_HcclInfos":
        call, context = tree.calls.innermost(records), records["context"].to_numpy()
        order = order_by(call, context, records["tick"].to_numpy())
        keys = cls._key(call, context)[order]
        last = np.roll(run_starts(keys), -1) & (keys >= 0)
        keys, rows = keys[last], order[last]
        counts = np.bincount(call[rows], minlength=tree.calls.spans.height)
        return cls(
            keys, rows, pick(rows, np.where(counts > 0, np.cumsum(counts) - counts, -1), -1), counts
        )

    def row_of(self, calls: Ints, contexts: Ints) -> Ints:
        return pick(self.rows, find(self.keys, self._key(calls, contexts)), -1)

    @staticmethod
    def _key(calls: Ints, contexts: Ints) -> Ints:
        return (calls << 32) + (1 << 31) + contexts
