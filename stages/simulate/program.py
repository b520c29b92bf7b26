"""What each rank runs: the healthy step of its stage, rewritten by the faults that it has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pipeline.errors import ConfigError
from stages.algorithms.arrays import Flags, Ints
from stages.simulate.faults import EFFECTS
from stages.simulate.healthy_step import LEAST_OPS_OF_LAYER, Slot, healthy_step
from stages.simulate.job import Fault, Job
from stages.simulate.ops import NOTHING, Kind, Op
from stages.simulate.rewrites import FaultInputs
from stages.simulate.topology import expert_groups

MAX_OPS_OF_RANK, MAX_OPS = 5_000_000, 30_000_000


@dataclass(frozen=True)
class StageProgram:
    """The ops of one pipeline stage.

    A variant is the step under one combination of faults. Variants are padded to one length, so
    that all ranks can be timed together.
    """

    slots: list[Slot]
    slot_at: Ints
    """The slot of each position."""
    variants: Ints
    """Indexes into `Program.ops`, by variant and position."""
    variant_of: Ints
    """The variant, by rank within the stage and step. Step 0 warms up, and is not captured."""


@dataclass(frozen=True, eq=False)
class Program:
    job: Job
    ops: list[Op]
    stages: list[StageProgram]
    ineffective_faults: list[Fault]
    """The faults that found no op to change."""

    def column(self, value: Callable[[Op], Any], dtype: DTypeLike = np.int64) -> NDArray[Any]:
        """A value of every op, to be indexed by op number."""
        return np.array([value(op) for op in self.ops], dtype)


def with_defaults(job: Job, fault: Fault) -> Fault:
    """The fault with the size and the place that its kind gives it by default."""
    effect = EFFECTS[fault.kind]
    defaults: dict[str, float] = {"size": fault.size or effect.size}
    if fault.rank is None and fault.stage is None:
        last = {"rank": job.ranks - 1, "stage": job.pipeline_parallel - 1}
        defaults |= {place: last[place] for place in last if place == effect.where}
    return fault.model_copy(update=defaults)


def has_fault(job: Job, fault: Fault) -> Flags:
    """Whether a rank has the fault in a step, indexed by rank and step."""
    fault = with_defaults(job, fault)
    ranks, steps = np.indices((job.ranks, job.steps + 1))
    if EFFECTS[fault.kind].where == "moving":
        turns = np.random.default_rng([job.seed, 1]).permutation(job.data_parallel)
        copies = ranks // job.tensor_parallel % job.data_parallel
        return np.equal(copies, turns[steps % job.data_parallel])
    if fault.stage is not None:
        return np.equal(ranks // job.ranks_per_stage, fault.stage)
    return np.ones(ranks.shape, bool) if fault.rank is None else np.equal(ranks, fault.rank)


def _placed_faults(job: Job) -> Iterator[tuple[Fault, Flags]]:
    """Each fault with `has_fault`, and then what it does to the rest of its expert group."""
    for fault in job.faults:
        has = has_fault(job, fault)
        yield fault, has
        if (effect := EFFECTS[fault.kind]).takes_from_group:
            groups = expert_groups(job, np.indices(has.shape)[0])
            loss = -(fault.size or effect.size) / (job.expert_parallel - 1)
            yield fault.model_copy(update={"size": loss}), np.isin(groups, groups[has]) & ~has


def build_program(job: Job) -> Program:
    _refuse_if_huge(job, LEAST_OPS_OF_LAYER * job.layers * job.microbatches)
    numbers = {NOTHING: 0}
    # A case is the step's number, if a fault depends on it, and then which faults apply.
    steps = np.indices((job.ranks, job.steps + 1))[1]
    steps *= any(EFFECTS[fault.kind].by_step for fault in job.faults)
    placed = list(_placed_faults(job))
    faults = [fault for fault, _ in placed]
    cases = np.stack([steps, *(has for _, has in placed)], axis=-1)
    cases = cases.reshape(job.pipeline_parallel, -1, cases.shape[-1])
    effective: set[Fault] = set()
    stages = []
    for stage in range(job.pipeline_parallel):
        slots = healthy_step(job, stage)
        distinct, variant_of = np.unique(cases[stage], axis=0, return_inverse=True)
        rewritten = [
            _rewrite(slots, step, list(compress(faults, has)), effective)
            for step, *has in distinct.tolist()
        ]
        widths = [max(map(len, alternatives)) for alternatives in zip(*rewritten, strict=True)]
        _refuse_if_huge(job, sum(widths))
        variants = [
            [
                numbers.setdefault(op, len(numbers))
                for ops, width in zip(variant, widths, strict=True)
                for op in (*ops, *[NOTHING] * (width - len(ops)))
            ]
            for variant in rewritten
        ]
        slot_at = np.repeat(np.arange(len(slots)), widths)
        variant_of = variant_of.reshape(job.ranks_per_stage, -1)
        stages.append(StageProgram(slots, slot_at, np.array(variants), variant_of))
    return Program(job, list(numbers), stages, [one for one in job.faults if one not in effective])


def _refuse_if_huge(job: Job, ops_per_step: int) -> None:
    """A job is simulated whole, and a rank is written whole, so both have to fit in memory."""
    of_rank = ops_per_step * job.steps * job.devices
    if of_rank > MAX_OPS_OF_RANK or of_rank * job.ranks > MAX_OPS:
        raise ConfigError(
            f"the job is too large: it has at least {of_rank:,} ops on a rank and "
            f"{of_rank * job.ranks:,} in all, and the limits are {MAX_OPS_OF_RANK:,} and "
            f"{MAX_OPS:,}. Ask for fewer tasks, steps, layers, microbatches or ranks."
        )


def _rewrite(
    slots: list[Slot], step: int, faults: list[Fault], effective: set[Fault]
) -> list[Sequence[Op]]:
    """The ops of each slot under `faults`. Those that changed an op are added to `effective`."""
    compute_ns = sum(slot.op.device_ns for slot in slots if slot.op.kind == Kind.KERNEL)

    @cache
    def replacements(healthy: Op) -> Sequence[Op]:
        ops = [healthy]
        for fault in faults:
            effect = EFFECTS[fault.kind]
            given = FaultInputs(fault.size or effect.size, fault.op_type, compute_ns, step)
            before, ops = ops, [new for op in ops for new in effect.rewrite(op, given)]
            if ops != before:
                effective.add(fault)
        return ops

    return [replacements(slot.op) for slot in slots]
