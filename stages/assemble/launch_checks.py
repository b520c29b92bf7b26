"""What the host's records show of each other's loss."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from pipeline.context import Context
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Flags, Ints, count
from stages.assemble.span_levels import HostTree
from stages.model.cann_enums import ACL_LEVEL, LEVELS
from stages.model.dump_metadata import DumpInfo
from stages.model.lost_records import (
    if_many,
    lost_after_start,
    lost_at_end,
    lost_at_start,
    lost_in_a_row,
    report_missing_file,
)
from stages.model.tables import raw

ArrayByName = Callable[[str], Array]


@dataclass(frozen=True)
class LaunchEvidence:
    """The evidence of several stretches of time is their arrays joined, and their counts added."""

    arrays: dict[str, Array]
    counts: Counter[str]

    @classmethod
    def of(
        cls, tree: HostTree, tables: Tables, node_spans: Ints, has_record: Flags
    ) -> "LaunchEvidence":
        """`node_spans` has each node record's span, and `has_record` a flag for each task."""
        flags = {
            "in_span": node_spans >= 0,
            "in_no_span": node_spans < 0,
            "has_record": has_record,
            "undescribed": tree.is_compute & ~has_record & (tree.call < 0),
            "is_compute": tree.is_compute,
            "is_bare_kernel": tree.is_bare_kernel,
        }
        counts = Counter({name: count(one) for name, one in flags.items()})
        counts.update(node_spans=tree.nodes.spans.height, subtasks=count(tree.is_subtask))
        for table in (raw.TENSOR_RECORDS, raw.HCCL_TASKS, raw.HCCL_OPS):
            counts[table.name] = tables[table].height
        ticks = {"node_tick": tables[raw.NODES]["tick"], "task_tick": tree.track["tick"]}
        return cls(flags | {name: one.to_numpy() for name, one in ticks.items()}, counts)


def report_lost_records(
    counts: Counter[str],
    array: ArrayByName,
    calls: Iterable[pl.DataFrame],
    dump: DumpInfo,
    context: Context,
) -> pl.DataFrame:
    """Report `api_event` or `node_basic_info` if it stops while the host's other records go on.

    It asks for the evidence's arrays only if the counts show a loss. Returns `launch_damage`.
    """
    host, lost = dump.folder / "host", Counter[str]()
    orphans = 0 if counts["node_spans"] else counts["in_no_span"]
    detail = "ops have lost their type and shapes: api_event has no launch. Copy it again."
    damage = report_missing_file(context.problems, host, orphans, detail)
    if if_many(counts["in_no_span"], counts["in_span"]):
        lost["api_event"] = lost_in_a_row(*map(array, ("node_tick", "in_no_span", "in_span")))
    if not lost["api_event"] and if_many(counts["is_bare_kernel"], counts["is_compute"]):
        lost["api_event"] = _kernels_after_last_call(array, calls, dump)
    if not dump.level_0:
        if undescribed := if_many(counts["undescribed"], counts["has_record"]):
            ops = [array(name) for name in ("task_tick", "undescribed", "has_record")]
            lost["node_basic_info"] = (
                lost_after_start(*ops) if counts["has_record"] else undescribed
            )
            context.problems.note(
                host,
                "unmatched_at_edge",
                lost_at_start(*ops),
                "the first ops are not in node_basic_info. The collector deleted old slices or "
                "began late, or else a file is lost.",
            )
        _note_absent_files(counts, dump, context)
    for name, size in lost.items():
        detail = f"many of the host's ops are not in {name}. Copy the dump again."
        context.problems.damage(host, "lost_records", size, detail)
    return damage


def _note_absent_files(counts: Counter[str], dump: DumpInfo, context: Context) -> None:
    """Note the kinds of record that a capture above level 0 usually has, and this one lacks."""
    for name, table, users, what in (
        ("tensor_info", raw.TENSOR_RECORDS, "has_record", "ops have no shapes"),
        ("hccl_info", raw.HCCL_TASKS, "subtasks", "transfers have no size or link"),
        ("hccl_op_info", raw.HCCL_OPS, "subtasks", "collectives have no size"),
    ):
        if not counts[table.name]:
            detail = f"{what}. This release or setting records no {name}, or the file is lost."
            path = dump.folder / "host" / "data" / name
            context.problems.note(path, "absent_records", if_many(counts[users], 0), detail)


def _kernels_after_last_call(
    array: ArrayByName, calls: Iterable[pl.DataFrame], dump: DumpInfo
) -> int:
    """Count kernels with no launch span that were sent after the last recorded API call.

    If ACL's calls are recorded, some call sends every kernel, so these show that calls were lost.
    """
    of_acl, end = pl.col("level") == LEVELS[ACL_LEVEL], pl.col("start_ns") + pl.col("duration_ns")
    seen = pl.concat(part.select(of_acl=of_acl.any(), end=end.max()) for part in calls)
    if not seen["of_acl"].any():
        return 0
    sent_ns = dump.host_clock.wall_ns(array("task_tick"))
    late = sent_ns > seen["end"].drop_nulls().to_numpy().max()
    return lost_at_end(sent_ns, array("is_bare_kernel") & late, array("is_compute"))
