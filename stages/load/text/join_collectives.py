"""Collectives and their transfers, from the kernels, the timeline and communication.json."""

from pathlib import Path

import polars as pl

from pipeline.problems import Problems
from pipeline.table import TEXT
from stages.algorithms.intervals import END
from stages.load.ai_cpu_collectives import with_main_streams
from stages.load.text.join_tasks import fill_missing, match_by_start
from stages.load.text.timeline_launches import LAUNCH
from stages.load.vendor_spellings import NO_NAMES, known_int32, without_scope
from stages.model.collective_names import (
    collective_kind,
    collective_sequence,
    group_ending,
    group_hash,
    payload_bytes,
)
from stages.model.row_ids_and_steps import in_device_order
from stages.model.tables.communication import NOTIFY_BYTES

_ROUNDING_NS = 2


def gather_collectives(kernels: pl.DataFrame, in_timeline: pl.DataFrame | None) -> pl.DataFrame:
    """The collectives among the kernels, with the timeline's count, data type and algorithm."""
    rows = kernels.filter(pl.col("role") == "collective").select(
        "device", "kernel_id", "stream", "name", "start_ns", "duration_ns", *LAUNCH
    )
    if in_timeline is not None:
        facts = ["pid", "tid", "group_label", "dtype", "algorithm", "count", "retry"]
        rows = fill_missing(rows, match_by_start(rows, in_timeline, "name", facts))
        retry = pl.col("retry").cast(pl.String).str.to_lowercase()
        rows = rows.with_columns(
            _known("dtype"),
            _known("algorithm"),
            retried=retry.is_in(["yes", "true", "1"]),
            size_bytes=payload_bytes(pl.col("count"), pl.col("dtype")),
        )
    return rows


def with_reported(
    rows: pl.DataFrame, reported: pl.DataFrame, path: Path, problems: Problems
) -> pl.DataFrame:
    """Add the times of communication.json to `rows`, and the collectives that only it has."""
    # Two groups whose hashes end alike repeat names, so equal names are paired in order of start.
    key = ["short_name", "occurrence"]
    rows, reported = (
        one.with_columns(short_name=without_scope(one["name"]))
        .sort("start_ns", maintain_order=True)
        .with_columns(occurrence=pl.int_range(pl.len()).over("short_name"))
        for one in (rows, reported)
    )
    known = reported.join(rows, key, "semi", maintain_order="left")
    if min(len(rows), len(reported)) > 2 * len(known):
        detail = (
            "Collectives whose names are not among the kernels, although those have others. "
            "They are left out. Use the files of one export together."
        )
        problems.damage(path, "mismatched_files", len(reported) - len(known), detail)
        reported = known
    both = rows.join(reported, key, "full", coalesce=True, maintain_order="left_right")
    shared = ("name", "device", "step", "start_ns", "duration_ns")
    return both.with_columns(pl.coalesce(name, f"{name}_right") for name in shared)


def with_kind_and_group(rows: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Add `kind`, `sequence` and `group`.

    A collective's name has only the last digits of its group's hash. The whole hash comes from
    communication.json, the timeline or the metadata. If none has it, `group` is those digits.
    """
    name = pl.col("name")
    rows = rows.with_columns(
        kind=collective_kind(name),
        sequence=collective_sequence(name),
        ending=group_ending(name),
        group=pl.col("group") if "group" in rows else pl.lit(None, TEXT),
        group_label=pl.col("group_label") if "group_label" in rows else pl.lit(None, pl.String),
    )
    hashes = {*groups["group"].drop_nulls(), *rows["group"].drop_nulls().unique()}
    seen = rows.select("ending", "group_label").unique().drop_nulls("ending")
    guesses = [_group_of(ending, label, hashes) for ending, label in seen.rows()]
    seen = seen.with_columns(found=pl.Series(guesses, dtype=TEXT))
    rows = rows.join(seen, seen.columns[:2], "left", nulls_equal=True, maintain_order="left")
    return rows.with_columns(pl.coalesce("group", "found"))


def _group_of(ending: str, label: str | None, hashes: set[str]) -> str:
    for labelled in (label, group_hash(label)) if label else ():
        if labelled.isdigit() and labelled.endswith(ending):
            return labelled
    fitting = [one for one in hashes if one.endswith(ending)]
    return fitting[0] if len(fitting) == 1 else ending


def transfers_of(events: pl.DataFrame, collectives: pl.DataFrame, on_ai_cpu: bool) -> pl.DataFrame:
    """Rows of `transfers`. Each belongs to its group's collective that began last before it.

    The AI CPU issues tasks ahead of time. So if it communicates (`on_ai_cpu`), a wait that begins
    between two collectives belongs to the one in which it ends.
    """
    owners = collectives.drop_nulls("tid").select(
        "pid",
        "collective_id",
        "step",
        group_tid="tid",
        from_ns=pl.col("start_ns") - _ROUNDING_NS,
        until_ns=END,
    )

    def with_owners(rows: pl.DataFrame, time: str) -> pl.DataFrame:
        return rows.sort(time, maintain_order=True).join_asof(
            owners.sort("from_ns"),
            left_on=time,
            right_on="from_ns",
            by=["pid", "group_tid"],
            check_sortedness=False,
        )

    rows = with_owners(events, "start_ns")
    if on_ai_cpu:
        is_between = (pl.col("start_ns") >= pl.col("until_ns")).fill_null(True)
        time = pl.when(is_between, name="Notify_Wait").then(END).otherwise("start_ns")
        rows = with_owners(rows.select(*events.columns, owned_ns=time), "owned_ns")
        rows = with_main_streams(rows)
    # The timeline does not say what an RDMA send carries.
    rdma_type = pl.when(pl.col("size_bytes") > NOTIFY_BYTES).then(pl.lit("RDMA_SEND_PAYLOAD", TEXT))
    return in_device_order(rows).with_columns(
        known_int32("source", "target"),
        _known("transport"),
        _known("link"),
        rdma_type=pl.when(pl.col("name") == "RDMASend").then(
            rdma_type.otherwise(pl.lit("RDMA_SEND_NOTIFY", TEXT))
        ),
    )


def _known(column: str) -> pl.Expr:
    return pl.when(~pl.col(column).is_in(NO_NAMES)).then(column)
