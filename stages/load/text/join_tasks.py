"""Kernels and tasks, from the CSV files and the timeline together.

The CSV files know what an op is, and the timeline knows what launched it.
"""

from collections.abc import Sequence

import polars as pl

from pipeline.spilled import Spilled
from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.formats.aicpu_records import PHASES
from stages.formats.row_storage import Storage
from stages.load.ai_cpu_collectives import unlisted
from stages.load.text.timeline_launches import LAUNCH
from stages.load.vendor_spellings import collective_kernel, with_kernel_roles
from stages.model.task_roles import core_by_type, role_by_type

_SAME_START_NS = 1000
"""The files of one export round a start differently: by 1 ns today, and by 250 ns in 2023."""

IDS = ("stream", "task_id", "context_id", "model_id")

_TYPE_AS_NAME = r"^(?:[A-Z]+_[A-Z_]+|Notify \w+|Write Value|SDMA)$"
_FUSED_PHASE = rf"^(?:{'|'.join(name for names in PHASES.values() for name in names)}) \d+$"
"""The timeline draws the phases of a fused op on a stream, but they are no tasks."""


def match_by_start(
    rows: pl.DataFrame, others: pl.DataFrame, by: str, columns: Sequence[str]
) -> pl.DataFrame:
    """For each of `rows`, `columns` of the row of `others` with the same device, `by` and start."""
    left = rows.select("device", by, "start_ns").with_row_index().sort("start_ns")
    right = others.select(*dict.fromkeys(["device", by, "start_ns", *columns]))
    pairs = left.join_asof(
        right.sort("start_ns", maintain_order=True),
        on="start_ns",
        by=["device", by],
        strategy="nearest",
        tolerance=_SAME_START_NS,
        check_sortedness=False,
    )
    return pairs.sort("index").select(columns)


def fill_missing(rows: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    """`rows` with the columns of `more`, where it lacks them or they are null."""
    return rows.with_columns(rows[c.name].fill_null(c) if c.name in rows else c for c in more)


def with_task_roles(tasks: pl.DataFrame) -> pl.DataFrame:
    # A task whose type is null or `Other` is a kernel, unless its name is a task type.
    is_vague = pl.col("task_type").is_null() | (pl.col("task_type") == "Other")
    is_type = each_distinct(tasks["name"], lambda name: name.str.contains(_TYPE_AS_NAME))
    is_phase = each_distinct(tasks["name"], lambda name: name.str.contains(_FUSED_PHASE))
    role = (
        pl.when(~is_vague)
        .then(role_by_type(tasks["task_type"]))
        .when(is_type)
        .then(role_by_type(tasks["name"]))
        .when(~is_phase)
        .then(pl.lit("compute", TEXT))
        .fill_null(pl.lit("other", TEXT))
    )
    if "in_collective" in tasks:
        role = pl.when("in_collective").then(pl.lit("communication", TEXT)).otherwise(role)
    return tasks.with_columns(role=role)


def kernels_of_timeline(tasks: pl.DataFrame, collectives: pl.DataFrame) -> pl.DataFrame:
    """Rows of `kernels` from the timeline's tasks and collectives, where there is no kernel CSV."""
    rows = tasks.filter(pl.col("role") == "compute")
    rows = with_kernel_roles(rows.with_columns(task_type=core_by_type(rows["task_type"])))
    columns = ("device", "name", "task_type", "role", "start_ns", "duration_ns", *IDS, *LAUNCH)
    return pl.concat([rows.select(columns), as_kernels(collectives)], how="diagonal")


def as_kernels(collectives: pl.DataFrame) -> pl.DataFrame:
    columns = ("device", "name", "start_ns", "duration_ns", *LAUNCH)
    return collectives.select(*columns, unlisted(collectives), **collective_kernel())


def with_task_cores(kernels: pl.DataFrame, tasks: pl.DataFrame, by: str) -> pl.DataFrame:
    """Fill in each kernel's `core` from the task with the same start and the same `by`."""
    told = tasks.with_columns(core=core_by_type(tasks["task_type"])).drop_nulls("core")
    if told.is_empty():
        return kernels
    return fill_missing(kernels, match_by_start(kernels, told, by, ["core"]))


def with_cores(tasks: pl.DataFrame, kernels: pl.DataFrame, storage: Storage) -> pl.DataFrame:
    """Give each task that is a kernel the CSV's core type and role, which the timeline lacks."""
    place = ["start_ns", "device", "stream", "duration_ns"]
    known = kernels.select(*place, core="task_type", kernel_role="role")
    known = known.filter(pl.col("kernel_role") != "collective")
    rows = tasks.hstack(storage.matched(tasks, Spilled.held(known), place))
    role = pl.col("kernel_role")
    return rows.with_columns(
        task_type=pl.coalesce("core", "task_type"),
        role=pl.when(role == "in_collective")
        .then(pl.lit("communication", TEXT))
        .otherwise(pl.coalesce(role, "role")),
    )


def with_timeline_launches(listed: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """Add the launches and ids of the timeline's `tasks` to the rows of task_time.csv."""
    columns = ["context_id", "model_id", "batch_id", "in_collective", *LAUNCH]
    return fill_missing(listed, match_by_start(listed, tasks, "stream", columns))
