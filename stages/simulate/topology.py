"""Where a job's ranks sit: their hosts, clocks and communication groups."""

from typing import NamedTuple

import numpy as np

from stages.algorithms.arrays import Flags, Ints
from stages.simulate.job import Job
from stages.simulate.ops import Op, Role

ROLES: tuple[Role, ...] = ("tp", "dp", "pp")
EPOCH_NS = 1_767_225_600 * 10**9
"""When every job starts: 1 January 2026, UTC."""


class Group(NamedTuple):
    name: str
    role: Role
    ranks: range


def spacing(job: Job, role: Role | None) -> tuple[int, int]:
    """The distance between neighbouring ranks of such a group, and how many ranks it has."""
    return {
        None: (1, 1),
        "tp": (1, job.tensor_parallel),
        "dp": (job.tensor_parallel, job.data_parallel),
        "pp": (job.ranks_per_stage, job.pipeline_parallel),
    }[role]


def group_of(job: Job, rank: int, replica: int, role: Role) -> Group:
    """A rank's group for `role`. Each replica of the job has groups of its own."""
    stride, size = spacing(job, role)
    first = rank - rank // stride % size * stride
    number = (replica * len(ROLES) + ROLES.index(role)) * job.ranks + first
    return Group(f"group_name_{number}", role, range(first, first + size * stride, stride))


def groups_of(job: Job, rank: int) -> list[Group]:
    groups = (group_of(job, rank, one, role) for one in range(job.devices) for role in ROLES)
    return [group for group in groups if len(group.ranks) > 1]


def expert_groups(job: Job, ranks: Ints) -> Ints:
    """An id for each rank, shared by those that exchange tokens. They are of adjacent copies."""
    block, place = np.divmod(ranks, job.tensor_parallel)
    return np.asarray(block // job.expert_parallel * job.tensor_parallel + place)


def neighbour(job: Job, ranks: Ints, op: Op) -> Ints:
    """The other end of a send or a receive; in a collective, the next rank of the ring."""
    stride, size = spacing(job, op.role)
    place = ranks // stride % size
    return ranks + ((place + (op.peer or 1)) % size - place) * stride


def uses_rdma(job: Job, ranks: Ints, op: Op) -> Flags:
    """Whether each rank's part of a collective leaves its host."""
    hosts = neighbour(job, ranks, op) // job.ranks_per_host
    return np.not_equal(ranks // job.ranks_per_host, hosts) | op.by_rdma


def devices_of(job: Job, rank: int) -> range:
    first = rank % job.ranks_per_host * job.devices
    return range(first, first + job.devices)


def host_name(job: Job, rank: int) -> str:
    return f"synthetic-{rank // job.ranks_per_host}"


def profile_name(job: Job, rank: int) -> str:
    return f"synthetic_rank{rank:0{len(str(job.ranks - 1))}}_ascend_pt"


def clock_errors_ns(job: Job) -> Ints:
    """How far ahead of the true time each rank's host is."""
    hosts = np.arange(job.ranks) // job.ranks_per_host
    random = np.random.default_rng([job.seed, 0])
    return random.integers(-job.clock_skew_ns, job.clock_skew_ns + 1, int(hosts[-1]) + 1)[hosts]
