"""A simulated job in npuflow's own tables: what a correct reader finds in its dump."""

from collections.abc import Callable

import numpy as np
import polars as pl

from pipeline.table import IDENTITY, TEXT, Table
from stages.model.collective_names import collective_kind, group_hash
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.device import DEVICES, KERNELS
from stages.model.tables.host import STEPS
from stages.simulate import ops, topology
from stages.simulate.job_events import STEP_MARKER_GAP_NS, JobEvents, LaunchTimes, Rows, of_kind
from stages.simulate.ops import Kind, Op
from stages.simulate.subtasks import PARTS, Part, subtasks_of

_LANE = ("rank", "device")
ALGORITHM = "RING-RING"


def expected_tables(job_events: JobEvents) -> dict[Table, pl.DataFrame]:
    """The rows of all ranks, with `profile` and `rank` in front, as a run stores them."""
    job = job_events.job
    events = job_events.events.compress(of_kind(job_events.events, Kind.KERNEL, Kind.COLLECTIVE))
    kernels = _kernels(job_events, events)
    collectives = _collectives(job_events, kernels)
    frames = {
        KERNELS: kernels,
        COLLECTIVES: collectives,
        TRANSFERS: _transfers(job_events, events[collectives["row"].to_numpy()], collectives),
        STEPS: _steps(job_events),
        GROUPS: _groups(job_events),
        DEVICES: _devices(job_events),
    }
    names = pl.Series(
        "profile", [topology.profile_name(job, rank) for rank in range(job.ranks)], TEXT
    )
    return {
        table: pl.DataFrame(
            [
                names.gather(frame["rank"]),
                frame["rank"].cast(IDENTITY["rank"]),
                *table.conform(frame).get_columns(),
            ]
        )
        for table, frame in frames.items()
    }


def _joined(text: Callable[[ops.Shape], str], shapes: tuple[ops.Shape, ...]) -> str | None:
    return ";".join(map(text, shapes)) or None


def shapes_text(shapes: tuple[ops.Shape, ...]) -> str | None:
    return _joined(lambda shape: ",".join(map(str, shape)), shapes)


def _kind(op: Op) -> str:
    """The simulated model runs only products on the cube, and only attention on both cores."""
    by_core = {"AI_CORE": "matmul", "MIX_AIC": "attention", "AI_CPU": "ai_cpu"}
    return by_core.get(op.core, "copy" if op.op_type == "TensorMove" else "vector")


def _description(op: Op, level: int) -> dict[str, object]:
    is_kernel = op.kind == Kind.KERNEL
    row: dict[str, object] = {
        "name": op.name,
        "role": "compute" if is_kernel else "collective",
        "task_type": None if is_kernel else op.core,
        "op_type": op.op_type,
        "type_from_name": level == 0,
        "core": op.core,
        "kind": _kind(op) if is_kernel else None,
        "context_id": 0 if op.mix_blocks else None,
        "payload_bytes": op.size_bytes,
        "is_point_to_point": bool(op.peer),
    }
    if level > 0:
        row["task_type"] = op.core
    if level > 0 and is_kernel:
        state = "dynamic" if op.dynamic else "static"
        row |= {"op_state": state, "block_num": op.blocks, "mix_block_num": op.mix_blocks}
        row["hf32"] = False
        for side, shapes in (("input", op.inputs), ("output", op.outputs)):
            row[f"{side}_shapes"] = shapes_text(shapes)
            row[f"{side}_dtypes"] = _joined(lambda _: "DT_BF16", shapes)
            row[f"{side}_formats"] = _joined(lambda _: "ND", shapes)
    return row


def _kernels(job_events: JobEvents, events: Rows) -> pl.DataFrame:
    described = [_description(op, job_events.job.level) for op in job_events.program.ops]
    catalogue = pl.DataFrame(described, infer_schema_length=None).cast({pl.String: TEXT})
    offsets = job_events.offsets_ns[events["rank"]]
    copied = ("rank", "device", "step", "stream", "task", "sequence", "neighbour", "group")
    frame = catalogue[events["op"]].with_columns(
        **{name: pl.Series(events[name]) for name in copied},
        start_ns=events["start"] + offsets,
        duration_ns=events["end"] - events["start"],
        launch_ns=LaunchTimes(events).node()[0] + offsets,
        row=np.arange(len(events)),
    )
    is_kernel, start = pl.col("role") == "compute", pl.col("start_ns")
    ending = pl.col("group").cast(pl.String).str.tail(3)
    numbered = pl.format("{}_{}_{}_1", pl.col("name").cast(pl.String), ending, "sequence")
    gap = start - (start + pl.col("duration_ns")).shift()
    return frame.sort(*_LANE, "start_ns", "row").with_columns(
        kernel_id=pl.int_range(pl.len()).over(_LANE),
        wait_ns=gap.over(_LANE).fill_null(0).clip(0),
        task_id=pl.when(is_kernel).then("task"),
        stream=pl.when(is_kernel).then("stream"),
        own_stream="stream",
        base_name="name",
        name=pl.when(is_kernel).then("name").otherwise(numbered.cast(TEXT)),
    )


def _collectives(job_events: JobEvents, kernels: pl.DataFrame) -> pl.DataFrame:
    names = pl.Series("base_name", sorted({op.name for op in job_events.program.ops}), TEXT)
    kinds = names.to_frame().with_columns(kind=collective_kind(pl.col("base_name")))
    rows = kernels.drop("kind").filter(pl.col("role") == "collective")
    return rows.join(kinds, "base_name", maintain_order="left").with_columns(
        collective_id=pl.int_range(pl.len()).over(_LANE),
        stream="own_stream",
        group=pl.col("group").cast(pl.String),
        # Level 0 has no transfers, so only a pipeline of two tells who is at the other end.
        peer=pl.when(
            pl.col("is_point_to_point")
            & (job_events.job.level > 0 or job_events.job.pipeline_parallel == 2)
        ).then("neighbour"),
        dtype=pl.lit("BFP16"),
        count=pl.col("payload_bytes") // ops.ELEMENT_BYTES,
        size_bytes="payload_bytes",
        algorithm=pl.lit(ALGORITHM),
        retried=False,
    )


def _transfers(job_events: JobEvents, events: Rows, collectives: pl.DataFrame) -> pl.DataFrame:
    subtasks = subtasks_of(job_events.program, events)
    owner = subtasks.owner
    frame = collectives.select(*_LANE, "collective_id", "step")[owner].with_columns(
        is_master=True,
        start_ns=subtasks.start + job_events.offsets_ns[events["rank"]][owner],
        duration_ns=subtasks.end - subtasks.start,
    )
    if job_events.job.level == 0:
        return frame
    parts = pl.DataFrame(PARTS, Part._fields, orient="row").cast({pl.String: TEXT})
    return frame.hstack(parts[subtasks.part]).with_columns(
        plane=0,
        source=events["source"][owner],
        target=events["target"][owner],
        size_bytes=subtasks.size_bytes,
    )


def _steps(job_events: JobEvents) -> pl.DataFrame:
    ranks, steps = np.indices((job_events.job.ranks, job_events.job.steps))
    columns = {
        "rank": ranks,
        "step": steps + 1,
        "start_ns": job_events.bounds[:, :-1] + job_events.offsets_ns[:, None],
        "duration_ns": np.diff(job_events.bounds) - STEP_MARKER_GAP_NS,
    }
    frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    return frame.with_columns(marked_on=pl.lit("host"))


def _groups(job_events: JobEvents) -> pl.DataFrame:
    rows = [
        (rank, group_hash(group.name), group.name, group.role, list(group.ranks))
        for rank in range(job_events.job.ranks)
        for group in topology.groups_of(job_events.job, rank)
    ]
    return pl.DataFrame(rows, {"rank": pl.Int32, **GROUPS.schema}, orient="row")


def _devices(job_events: JobEvents) -> pl.DataFrame:
    job = job_events.job
    rows = [
        (rank, device, topology.host_name(job, rank))
        for rank in range(job.ranks)
        for device in topology.devices_of(job, rank)
    ]
    return pl.DataFrame(rows, [*_LANE, "host"], orient="row").with_columns(
        platform=pl.lit("npu"),
        chip=pl.lit("Ascend910B"),
        cube_cores=ops.CUBE_CORES,
        vector_cores=ops.VECTOR_CORES,
        rated_mhz=ops.RATED_MHZ,
        has_stars=True,
    )
