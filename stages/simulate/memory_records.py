"""The caching allocator's records: each output is allocated by its op and freed after its use."""

import numpy as np

from stages.arrays import Ints
from stages.decode.framework import layouts
from stages.decode.framework.layouts import MEMORY_USAGE
from stages.simulate.events import Rows
from stages.simulate.ops import GIB, MIB
from stages.simulate.program import Program
from stages.simulate.records import host_ticks, process_id, records, repeated

WEIGHTS_BYTES = 20 * GIB
"""Weights and optimizer state, allocated before the capture."""
_SEGMENT_BYTES = 20 * MIB
_FIRST_ADDRESS, _STREAM_ADDRESS = 0x12C0_0000_0000, 0xAAAB_0000_0000


def memory_records(program: Program, stage: int, events: Rows, callers: Ints) -> Rows:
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
        events["call"][actors] + 500,
        events["returned"][actors] - 100,
    )
    order = np.argsort(time_ns, kind="stable")
    actors, blocks = actors[order], np.concatenate([made, freed])[order]
    changes = np.concatenate([sizes[made], -sizes[freed]])[order]
    rows = records(
        MEMORY_USAGE.fixed,
        len(order),
        tag=MEMORY_USAGE.tag,
        length=MEMORY_USAGE.fixed.itemsize - layouts.HEADER.itemsize,
        address=_FIRST_ADDRESS + 512 * blocks,
        time=host_ticks(time_ns[order]),
        size=changes,
        stream=_STREAM_ADDRESS,
        device_type=layouts.NPU,
        device=events["device"][actors],
        event=np.where(changes > 0, layouts.ALLOCATE, layouts.FREE),
        thread=callers[actors],
        pid=process_id(events["rank"][0]),
    )
    strands = program.column(lambda op: op.strands)[events["op"][actors]]
    for device in np.unique(rows["device"]):
        its = rows["device"] == device
        allocated = WEIGHTS_BYTES + np.cumsum(changes[its])
        reserved = np.maximum.accumulate(allocated + strands[its])
        rows["allocated"][its] = rows["active"][its] = allocated
        rows["reserved"][its] = -(-reserved // _SEGMENT_BYTES) * _SEGMENT_BYTES
    # With one stream, a block is reusable at once: the record that says so follows the free.
    is_free = changes < 0
    rows = repeated(rows, 1 + is_free)
    rows["event"][np.cumsum(1 + is_free)[is_free] - 1] = layouts.FREE_BLOCK
    return rows
