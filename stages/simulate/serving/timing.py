"""Runs a serving job's steps on its ranks, and keeps what each rank's capture holds."""

import numpy as np
import polars as pl

from pipeline.table import TEXT
from stages.algorithms.arrays import Ints
from stages.model.collective_names import group_hash
from stages.simulate.expected_tables import shapes_text
from stages.simulate.ops import US, Kind, Op
from stages.simulate.serving.batches import batches
from stages.simulate.serving.passes import pass_of
from stages.simulate.serving.serving_job import ServingJob
from stages.simulate.topology import EPOCH_NS

GROUP_NAME = "group_name_0"

_LAUNCH_NS, _SCHEDULING_NS, _QUEUE_NS = 25 * US, 600 * US, 8 * US
_STALL_SHARE = 0.002
"""Of launches, so many are held up for as long as scheduling takes, as on a busy host."""


def serve(job: ServingJob) -> list[pl.DataFrame]:
    """Each rank's kernels, in the columns of `kernels`, with the true `step` and `phase`."""
    rng = np.random.default_rng([job.seed, 3])
    ops: list[Op] = []
    steps, in_graph, phases = [], [], []
    for step, batch in enumerate(batches(job), 1):
        one = pass_of(job, batch)
        flags = [False] * len(one.preparation) + [one.is_replayed] * len(one.model)
        flags += [False] * len(one.sampling)
        ops += [*one.preparation, *one.model, *one.sampling]
        in_graph += flags
        steps += [step] * len(flags)
        phases += [batch.phase] * len(flags)
    launches, starts, ends = _times(job, ops, np.array(steps), np.array(in_graph), rng)
    described = _described(ops).with_columns(step=pl.Series(steps), phase=pl.Series(phases))
    found = []
    for rank in range(job.tensor_parallel):
        rows = described.with_columns(
            start_ns=starts[:, rank] + EPOCH_NS,
            duration_ns=ends[:, rank] - starts[:, rank],
            launch_ns=pl.Series(launches[:, rank] + EPOCH_NS).set(pl.Series(in_graph), None),
            device=pl.lit(rank, pl.Int32),
        )
        if job.cut:
            first, last = rng.integers(1, int(1.5 * len(ops) / job.steps), 2).tolist()
            rows = rows[first:-last]
        found.append(rows.with_columns(kernel_id=pl.int_range(pl.len())))
    return found


def _times(
    job: ServingJob, ops: list[Op], steps: Ints, in_graph: Ints, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Launches, starts and ends, each indexed by kernel and rank."""
    shape = (len(ops), job.tensor_parallel)
    is_first = np.diff(steps, prepend=0) > 0
    is_launched = ~(in_graph & np.roll(in_graph, 1))
    host = _LAUNCH_NS + _SCHEDULING_NS * (is_first[:, None] | (rng.random(shape) < _STALL_SHARE))
    host = (host * rng.lognormal(0, 0.3, shape) * is_launched[:, None]).astype(np.int64)
    device = np.array([op.device_ns for op in ops])[:, None] * rng.lognormal(0, job.jitter, shape)
    launches, starts, ends = (np.zeros(shape, np.int64) for _ in range(3))
    now, free, earlier = (np.zeros(job.tensor_parallel, np.int64) for _ in range(3))
    for row, op in enumerate(ops):
        if is_first[row]:
            # The host needs the sampled tokens: of the last step, or with overlap the one before.
            now, earlier = np.maximum(now, earlier if job.overlap else free), free
        now = launches[row] = now + host[row]
        starts[row] = np.maximum(free + US, now + _QUEUE_NS)
        if op.kind == Kind.COLLECTIVE:
            ends[row] = starts[row].max() + device[row, 0]
        else:
            ends[row] = starts[row] + device[row]
        free = ends[row]
    return launches, starts, ends


def _described(ops: list[Op]) -> pl.DataFrame:
    kinds = {"AI_CORE": "matmul", "MIX_AIC": "attention", "AI_VECTOR_CORE": "vector"}
    rows = pl.DataFrame(
        [
            (op.name, op.op_type, op.core, int(op.stream), shapes_text(op.inputs), op.size_bytes)
            for op in ops
        ],
        ["name", "op_type", "task_type", "stream", "input_shapes", "size_bytes"],
        orient="row",
    )
    is_collective = pl.col("task_type") == "COMMUNICATION"
    sequence = pl.when(is_collective).then(is_collective.cum_sum().cast(pl.Int64))
    ending = pl.lit(group_hash(GROUP_NAME)[-3:])
    return rows.with_columns(
        name=pl.coalesce(pl.format("{}_{}_{}_1", "name", ending, sequence), "name"),
        sequence=sequence,
        role=pl.when(is_collective).then(pl.lit("collective")).otherwise(pl.lit("compute")),
        kind=pl.col("task_type").replace_strict(kinds, default=None),
    ).cast({pl.String: TEXT})
