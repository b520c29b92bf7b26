"""The host's side of the task join, done once for all of a profile's devices."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Table, Tables
from stages.algorithms.arrays import (
    Array,
    Ints,
    SpanIndex,
    first_known,
    is_known,
    nullable,
    nulls,
    order_by,
    pick,
    run_starts,
    sorted_by,
    span_holding,
    taken,
    with_values,
)
from stages.algorithms.text_columns import each_distinct
from stages.assemble.describe_ops import describe
from stages.assemble.host_tasks import host_tasks, op_contexts
from stages.assemble.launch_checks import LaunchEvidence, report_lost_records
from stages.assemble.span_levels import HostTree
from stages.model.collective_names import SERVING_KERNELS
from stages.model.dump_metadata import DumpInfo, dump_info
from stages.model.steps import step_at
from stages.model.tables import raw
from stages.model.tables.host import LAUNCHERS, STEPS

LAUNCH_NEEDS = (
    *(raw.BATCHED_HOST, raw.SPANS, raw.NODES, raw.TENSOR_RECORDS, raw.TENSOR_WORDS),
    *(raw.CONTEXT_LISTS, raw.CONTEXT_RANGES, raw.HCCL_OPS, raw.HCCL_TASKS),
    *(raw.CAPTURED_OPS, raw.CAPTURED_STREAMS, raw.API_CALLS, LAUNCHERS, STEPS, raw.DUMP_INFO),
)


def describe_launches(tables: Tables, options: Options, context: Context) -> Tables:
    """Join each device task to the op that launched it, and gather collectives' sub-tasks."""
    given, evidence = described(tables, context)
    array, calls = evidence.arrays.__getitem__, [tables[raw.API_CALLS]]
    damage = report_lost_records(evidence.counts, array, calls, dump_info(tables), context)
    return {**given, raw.LAUNCH_DAMAGE: damage}


def described(tables: Tables, context: Context) -> tuple[dict[Table, pl.DataFrame], LaunchEvidence]:
    """The host's tables of launches for one stretch of time, and the evidence of lost records.

    Only a model's span may cross the ends of the stretch.
    """
    dump, tree = dump_info(tables), HostTree.of(tables)
    nodes, lists = tables[raw.NODES], tables[raw.CONTEXT_LISTS]
    node_spans = tree.nodes.innermost(nodes)
    node_row = np.where(tree.is_compute, tree.nodes.last_of(nodes, node_spans)[tree.node], -1)
    evidence = LaunchEvidence.of(tree, tables, node_spans, node_row >= 0)
    # A description of this type marks an FFTS+ graph, and is no op.
    node_row[pick((nodes["task_type"] == "FFTS_PLUS").to_numpy(), node_row, False)] = -1
    contexts = op_contexts(tree, lists, dump.chip.is_v6)
    captured_row = _captured_rows(tree, tables[raw.CAPTURED_OPS])

    first_node = tree.nodes.last_of(nodes, node_spans, first=True)
    record_name = lists["name"][nullable(contexts.firsts)]
    if dump.level_0:
        own = np.where(node_row >= 0, first_node[tree.node], -1)
        record_name = first_known(taken(nodes["name"], own), record_name)

    ops = describe(tree, tables, node_row, record_name, captured_row, dump.level_0)
    has_op = is_known(ops["name"])
    context.problems.note(
        dump.folder / "host",
        "kernels_without_op",
        (tree.is_compute & ~has_op).sum(),
        "kernels whose launch has no op record. They are in `tasks`, and not in the op summary.",
    )
    collective, collectives = _collectives(tree, tables, first_node)
    is_master = pick((tree.calls.spans["type"] == "master").to_numpy(), tree.call, False)
    launches = with_values(
        ops,
        kernel=tree.track["kernel"],
        runtime_type=tree.track["runtime_type"],
        **_origins(tree, tables, captured_row, dump),
        collective=collective.astype(np.int32),
        is_master=is_master,
        **_services(tree, ops["name"], collectives),
    )
    given = {
        raw.LAUNCHES: raw.LAUNCHES.conform(launches),
        raw.HOST_TASKS: host_tasks(tree, tables, contexts, has_op, dump.chip.is_v6),
        raw.HOST_COLLECTIVES: collectives,
    }
    return given, evidence


def _services(tree: HostTree, names: pl.Series, collectives: pl.DataFrame) -> dict[str, Array]:
    """`served` and `serves_collective` of each task. Only kernels on the AI CPU serve."""
    served, serves = np.full(len(names), -1, np.int32), np.zeros(len(names), bool)
    if len(rows := np.flatnonzero(tree.has_type("KERNEL_AICPU"))):
        calls = tree.nodes.spans[tree.node[collectives["launch"].to_numpy()]]
        threads, ticks = (tree.track[name].to_numpy()[rows] for name in ("thread", "tick"))
        served[rows] = span_holding(calls.select("thread", "tick", "end"), threads, ticks)
        by_name = each_distinct(names[rows], lambda name: name.str.contains(SERVING_KERNELS))
        serves[rows] = by_name.fill_null(False).to_numpy() | (served[rows] >= 0)
    return {"served": served, "serves_collective": serves}


def _captured_rows(tree: HostTree, captured: pl.DataFrame) -> Ints:
    """For each task, its last row of `captured`. -1 unless it is a kernel with no launch span."""
    if captured.is_empty():
        return np.full(tree.track.height, -1)
    key = ["device", "stream", "task"]
    rows = captured.with_row_index().rename({"device_id": "device"}).select("index", *key)
    rows = rows.unique(key, keep="last")
    found = tree.track.select(key).join(rows, on=key, how="left", maintain_order="left")["index"]
    return np.where(tree.is_bare_kernel, found.cast(pl.Int64).fill_null(-1), -1)


def _origins(
    tree: HostTree, tables: Tables, captured_row: Ints, dump: DumpInfo
) -> dict[str, pl.Series]:
    """Each task's graph, and the time, the framework op and the step of its launch."""
    track = tree.track
    in_span = tree.models.spans["item"].cast(pl.Int64, strict=False)[nullable(tree.model)]
    in_capture = tables[raw.CAPTURED_OPS]["model"][nullable(captured_row)]
    on_stream = _model_of_stream(track, tables[raw.CAPTURED_STREAMS])
    # The vendor gives a kernel with no launch only the model of its own captured record.
    bare = pl.Series(tree.is_bare_kernel)
    model_id = first_known(in_capture, first_known(in_span, on_stream).set(bare, None))

    launch_ns = pick(tree.nodes.spans["start_ns"].to_numpy(), tree.node, 0)
    launch_ns[tree.node < 0] = dump.host_clock.wall_ns(track["tick"].to_numpy()[tree.node < 0])
    launchers = sorted_by(tables[LAUNCHERS], "start_ns")
    stretches = SpanIndex(
        *(launchers[name].to_numpy() for name in ("thread", "start_ns", "end_ns"))
    )
    launcher = stretches.holding(track["thread"].to_numpy(), launch_ns, "both")
    owners = taken(launchers[["op_id", "step"]], launcher)
    by_launch = step_at(pl.Series(launch_ns), tables[STEPS]).set(pl.Series(launcher >= 0), None)

    # A graph's tasks are sent when it is loaded or captured, which is not when they are launched.
    loaded = track["static"].to_numpy() & is_known(in_span)
    recorded = loaded | is_known(in_capture) | is_known(on_stream)
    origins = {
        "op_id": owners["op_id"],
        "step": first_known(owners["step"], by_launch),
        "launch_ns": pl.Series(launch_ns),
    }
    if recorded.any():
        origins = {name: one.set(pl.Series(recorded), None) for name, one in origins.items()}
    return {**origins, "model_id": model_id}


def _model_of_stream(track: pl.DataFrame, created: pl.DataFrame) -> pl.Series:
    """The captured graph of each task, or null.

    A stream may be created several times. Its batch k belongs to the graph of its k-th creation.
    """
    if created.is_empty():
        return nulls(track.height, pl.Int64)
    batch = pl.int_range(pl.len()).over("device_id", "stream").cast(pl.UInt16, strict=False)
    # A record that is reported again does not create the stream anew.
    made = (
        created.unique(maintain_order=True)
        .sort("tick", maintain_order=True)
        .select("stream", "model", device="device_id", batch=batch, made="tick")
    )
    joined = track.join(made, on=["device", "stream", "batch"], how="left", maintain_order="left")
    return joined.select(pl.when(pl.col("tick") >= pl.col("made")).then("model")).to_series()


def _collectives(tree: HostTree, tables: Tables, first_node: Ints) -> tuple[Ints, pl.DataFrame]:
    """Each task's row of `host_collectives`, or -1, and that table.

    A collective is a node span with HCCL's tasks in it.
    """
    tasks = np.flatnonzero(tree.is_subtask)
    tasks = tasks[order_by(tree.node[tasks], tree.track["tick"].to_numpy()[tasks])]
    firsts = tasks[run_starts(tree.node[tasks])]
    firsts = firsts[order_by(tree.track["tick"].to_numpy()[firsts])]
    spans = tree.node[firsts]
    of_span = np.full(tree.nodes.spans.height + 1, -1)
    of_span[spans] = np.arange(len(spans))

    infos = tables[raw.HCCL_OPS]
    info = tree.nodes.last_of(infos, tree.nodes.outermost(infos), first=True)[spans]
    collectives = with_values(
        taken(infos, info),
        name=taken(tree.nodes.spans["name"], spans),
        tick=taken(tree.nodes.spans["tick"], spans),
        op_type=taken(tables[raw.NODES]["op_type"], first_node[spans]),
        launch=firsts.astype(np.int32),
    )
    of_task = np.where(tree.is_subtask, of_span[tree.node], -1)
    return of_task, raw.HOST_COLLECTIVES.conform(collectives)
