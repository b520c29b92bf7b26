"""The caching allocator's records: each output is allocated by its op and freed after its use.

A fused kernel also takes a workspace, on the thread of the task queue, while it is launched.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stages.algorithms.arrays import Ints
from stages.formats import framework_records
from stages.formats.framework_records import MEMORY_USAGE
from stages.simulate.job_events import LaunchTimes, Rows
from stages.simulate.ops import GIB, MIB, Kind, Op
from stages.simulate.program import Program
from stages.simulate.record_encoding import (
    LAUNCH_THREAD,
    host_ticks,
    merged,
    process_id,
    records,
    repeated,
    threads,
)

WEIGHTS_BYTES = 20 * GIB
"""Weights and optimizer state, allocated before the capture."""
_SEGMENT_BYTES = 20 * MIB
_FIRST_ADDRESS, _STREAM_ADDRESS = 0x12C0_0000_0000, 0xAAAB_0000_0000
_WORKSPACE_BYTES, _WORKSPACE_ADDRESS = 16 * MIB, 0x12B0_0000_0000
_RANGE_MARGIN_NS = 100


def allocator_ranges(
    program: Program, events: Rows, callers: Ints
) -> Iterator[tuple[str, Ints, Ints, Ints]]:
    """The name, starts, ends and threads of the ranges that lie around the allocations."""
    allocates = program.column(lambda op: op.allocates)[events["op"]] > 0
    fused = _with_workspace(program, events)
    for name, time_ns, thread in (
        (
            framework_records.EMPTY_TENSOR,
            _output_ns(events.compress(allocates)),
            callers[allocates],
        ),
        (
            framework_records.MALLOC_WORKSPACE,
            _workspace_ns(fused)[0],
            threads(fused, LAUNCH_THREAD),
        ),
    ):
        yield name, time_ns - _RANGE_MARGIN_NS, time_ns + _RANGE_MARGIN_NS, thread


def memory_records(program: Program, stage: int, events: Rows, callers: Ints) -> Rows:
    parts = [_outputs(program, stage, events, callers), *_workspaces(program, events)]
    return merged(parts, "time")


def _records(events: Rows, time_ns: Ints, changes: Ints, **fields: Any) -> Rows:
    return records(
        MEMORY_USAGE.fixed,
        len(events),
        tag=MEMORY_USAGE.tag,
        length=MEMORY_USAGE.fixed.itemsize - framework_records.HEADER.itemsize,
        time=host_ticks(time_ns),
        size=changes,
        stream=_STREAM_ADDRESS,
        device_type=framework_records.NPU,
        # A process sees only its own devices, which torch numbers from 0.
        device=events["replica"],
        event=np.where(changes > 0, framework_records.ALLOCATE, framework_records.FREE),
        pid=process_id(events["rank"]),
        **fields,
    )


def _with_workspace(program: Program, events: Rows) -> Rows:
    def is_fused(op: Op) -> bool:
        return op.kind == Kind.KERNEL and any(name.startswith("npu::") for name in op.framework)

    return events.compress(program.column(is_fused, bool)[events["op"]])


def _output_ns(events: Rows) -> Ints:
    return np.asarray(events["call"] + 500)


def _workspace_ns(events: Rows) -> tuple[Ints, Ints]:
    start, end = LaunchTimes(events).dequeue()
    return start + 2 * _RANGE_MARGIN_NS, end - _RANGE_MARGIN_NS


def _workspaces(program: Program, events: Rows) -> Iterator[Rows]:
    fused = _with_workspace(program, events)
    for time_ns, change in zip(
        _workspace_ns(fused), (_WORKSPACE_BYTES, -_WORKSPACE_BYTES), strict=True
    ):
        yield _records(
            fused,
            time_ns,
            np.full(len(fused), change),
            address=_WORKSPACE_ADDRESS,
            component=framework_records.WORKSPACE,
            allocated=max(change, 0),
            active=max(change, 0),
            reserved=_WORKSPACE_BYTES,
            thread=threads(fused, LAUNCH_THREAD),
        )


def _outputs(program: Program, stage: int, events: Rows, callers: Ints) -> Rows:
    slots = program.stages[stage].slots
    sizes = program.column(lambda op: -(-op.allocates // 512) * 512)[events["op"]]
    made = np.flatnonzero(sizes)
    freed = made[~program.column(lambda op: op.leaks, bool)[events["op"][made]]]
    # An activation lives until its gradient is done, and anything else until its op returns.
    kept_until = np.array([slot.kept_until or 0 for slot in slots])[events["slot"][freed]]
    turns = events["replica"].astype(np.int64) * (program.job.steps + 1) + events["step"]
    keys = turns * len(slots) + events["slot"]
    users = np.searchsorted(keys, turns[freed] * len(slots) + kept_until, "right") - 1
    actors = np.concatenate([made, np.maximum(users, freed)])
    time_ns = np.where(
        np.arange(len(actors)) < len(made),
        _output_ns(events)[actors],
        events["returned"][actors] - 100,
    )
    order = np.argsort(time_ns, kind="stable")
    actors, blocks = actors[order], np.concatenate([made, freed])[order]
    changes = np.concatenate([sizes[made], -sizes[freed]])[order]
    rows = _records(
        events.take(actors),
        time_ns[order],
        changes,
        address=_FIRST_ADDRESS + 512 * blocks,
        thread=callers[actors],
    )
    fragmented_bytes = program.column(lambda op: op.fragmented_bytes)[events["op"][actors]]
    for device in np.unique(rows["device"]):
        its = rows["device"] == device
        allocated = WEIGHTS_BYTES + np.cumsum(changes[its])
        reserved = np.maximum.accumulate(allocated + fragmented_bytes[its])
        rows["allocated"][its] = rows["active"][its] = allocated
        rows["reserved"][its] = -(-reserved // _SEGMENT_BYTES) * _SEGMENT_BYTES
    # With one stream, a block is reusable at once: the record that says so follows the free.
    is_free = changes < 0
    rows = repeated(rows, 1 + is_free)
    rows["event"][np.cumsum(1 + is_free)[is_free] - 1] = framework_records.FREE_BLOCK
    return rows
