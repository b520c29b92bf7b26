"""A timed job as one row per event, with the task ids and clocks that its profiles will have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stages.algorithms.arrays import Flags, Ints, occurrence
from stages.model.collective_names import group_hash
from stages.simulate import op_timing
from stages.simulate.job import Job
from stages.simulate.ops import US, Kind
from stages.simulate.program import Program
from stages.simulate.topology import (
    EPOCH_NS,
    ROLES,
    clock_errors_ns,
    group_of,
    neighbour,
    spacing,
    uses_rdma,
)

Rows = NDArray[np.void]
"""Records. Their `compress` and `take` are several times faster than indexing with an array."""

TASK_IDS = 65_534
"""A stream's ids run from 1 to this. Its flip takes 0, and 65,535 means a destroyed stream."""

EVENT = np.dtype(
    [
        *op_timing.TIMES.descr,
        *[(name, "i4") for name in ("rank", "replica", "device", "step", "slot", "op", "stream")],
        ("task", "i4"),
        ("batch", "i4"),
        ("kind", "i1"),
        # Of collectives. `source` and `target` are ranks within the group.
        ("by_rdma", "?"),
        *[(name, "i4") for name in ("sequence", "source", "target", "neighbour")],
        ("group", "u8"),
    ]
)
STEP_MARKER_GAP_NS = 200
"""Steps that touched would be taken to nest."""


@dataclass(frozen=True)
class LaunchTimes:
    """When the host calls around a launch begin and end, from the outermost inwards."""

    events: Rows

    def enqueue(self) -> tuple[Ints, Ints]:
        return self.events["call"] + 1 * US, self.events["call"] + 2 * US

    def dequeue(self) -> tuple[Ints, Ints]:
        return self.events["call"] + 3 * US, self.events["returned"] - 500

    def api(self) -> tuple[Ints, Ints]:
        return self.events["call"] + 4 * US, self.events["returned"] - 1 * US

    def node(self) -> tuple[Ints, Ints]:
        return self.events["returned"] - 9 * US, self.events["returned"] - 2 * US

    def innermost(self) -> tuple[Ints, Ints]:
        return self.events["returned"] - 7 * US, self.events["returned"] - 4 * US

    def task(self) -> Ints:
        return np.asarray(self.events["returned"] - 5 * US)


@dataclass(frozen=True, eq=False)
class JobEvents:
    """All events of a job. Times count from its start; add a rank's `offsets_ns` for its clock."""

    program: Program
    events: Rows
    """In order of rank, device and call."""
    bounds: Ints
    """Indexed by rank and step: the start of each captured step, then the end of the last."""

    @property
    def job(self) -> Job:
        return self.program.job

    @cached_property
    def offsets_ns(self) -> Ints:
        return EPOCH_NS + clock_errors_ns(self.job)

    @cached_property
    def _first_rows(self) -> Ints:
        return np.searchsorted(self.events["rank"], np.arange(self.job.ranks + 1))

    def of_rank(self, rank: int) -> Rows:
        return self.events[self._first_rows[rank] : self._first_rows[rank + 1]]


def of_kind(events: Rows, *kinds: Kind) -> Flags:
    return np.isin(events["kind"], kinds)


def has_task(events: Rows) -> Flags:
    """Whether each event launches a task on its device."""
    return np.asarray(events["kind"] >= Kind.KERNEL)


def firsts_after_flips(tasks: Rows) -> Rows:
    """The first task of a stream after each wrap of its ids. A flip comes just before it."""
    return tasks.compress((tasks["task"] == 1) & (tasks["batch"] > 0))


def build_job_events(program: Program) -> JobEvents:
    stages = op_timing.run(program)
    events = np.concatenate([_flatten(program, *one) for one in enumerate(stages)])
    job_devices = events["rank"].astype(np.int64) * program.job.devices + events["replica"]
    tasks = np.flatnonzero(has_task(events))
    numbers = occurrence(job_devices[tasks] << 8 | events["stream"][tasks])
    batches, ids = np.divmod(numbers + program.job.first_task_id - 1, TASK_IDS)
    events["batch"][tasks], events["task"][tasks] = batches, ids + 1
    _describe_collectives(program, events, job_devices)
    return JobEvents(program, events, np.concatenate([one.bounds[:, 1:] for one in stages]))


def _flatten(program: Program, number: int, timed: op_timing.StageTimes) -> Rows:
    """The events of pipeline stage `number`, without its warm-up step and its padding."""
    job, stage = program.job, program.stages[number]
    ops = stage.variants[stage.variant_of]
    ops[:, 0] = 0
    shape = (job.ranks_per_stage, job.devices, *ops.shape[1:])
    stage_rank, replica, step, position = np.nonzero(np.broadcast_to(ops[:, None], shape))
    times = timed.times[replica * job.ranks_per_stage + stage_rank, step, position]
    events = np.zeros(len(times), EVENT)
    for name in op_timing.TIMES.names or ():
        events[name] = times[name]
    events["rank"] = number * job.ranks_per_stage + stage_rank
    events["device"] = events["rank"] % job.ranks_per_host * job.devices + replica
    events["replica"], events["step"], events["slot"] = replica, step, stage.slot_at[position]
    events["op"] = ops[stage_rank, step, position]
    events["kind"] = program.column(lambda op: op.kind)[events["op"]]
    events["stream"] = program.column(lambda op: op.stream)[events["op"]]
    return events


def _describe_collectives(program: Program, events: Rows, job_devices: Ints) -> None:
    """Fill in the collectives' group, sequence number, link ends and transport, in place."""
    job, rows = program.job, np.flatnonzero(of_kind(events, Kind.COLLECTIVE))
    ops = events["op"][rows]
    roles = program.column(lambda op: ROLES.index(op.role or "tp"))[ops]
    keys = job_devices[rows] * len(ROLES) + roles
    events["sequence"][rows] = occurrence(keys)
    distinct, which = np.unique(keys, return_inverse=True)
    owners = np.transpose(np.unravel_index(distinct, (job.ranks, job.devices, len(ROLES))))
    groups = [group_of(job, rank, replica, ROLES[role]) for rank, replica, role in owners.tolist()]
    events["group"][rows] = np.array([int(group_hash(one.name)) for one in groups], "u8")[which]
    for number in np.unique(ops):
        op, its = program.ops[number], rows[ops == number]
        ranks, (stride, size) = events["rank"][its], spacing(job, op.role)
        others = events["neighbour"][its] = neighbour(job, ranks, op)
        events["source"][its] = ranks // stride % size
        events["target"][its] = others // stride % size
        events["by_rdma"][its] = uses_rdma(job, ranks, op)
