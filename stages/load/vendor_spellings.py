"""Converts ids, shapes and names from how the vendor's exports write them to how our tables do."""

import polars as pl

from pipeline.table import TEXT
from stages.algorithms.text_columns import each_distinct
from stages.model.collective_names import SERVING_KERNELS, collective_kinds

NO_ID = 4294967295
NO_NAMES = ("N/A", "INVALID_TYPE", "RESERVED", "")
"""What stands for an unknown value of an enum."""


STEP_TIME_HEADERS = {
    "computing_ns": "Computing",
    "communication_ns": "Communication",
    "overlapped_ns": "Overlapped",
    "not_overlapped_ns": "Communication(Not Overlapped)",
    "free_ns": "Free",
    "stage_ns": "Stage",
    "bubble_ns": "Bubble",
    "preparing_ns": "Preparing",
}
"""For each time of `reported_breakdown`, its header in step_trace_time.csv."""

_ALLOCATORS = {"pta": "framework", "mindspore": "framework", "ge": "cann", "app": "process"}


def known_ids(*columns: str) -> pl.Expr:
    """These id columns, with null for -1 and 4294967295, the vendor's two ways to write none."""
    return pl.when(pl.col(*columns).is_between(0, NO_ID, closed="left")).then(pl.col(*columns))


def known_int32(*columns: str) -> pl.Expr:
    """As `known_ids`, for devices, ranks and planes. A number too large for Int32 is null."""
    return known_ids(*columns).cast(pl.Int32, strict=False)


def plain_shapes(shapes: pl.Series) -> pl.Series:
    """Shapes without their quotes, and with a dynamic axis as -1."""
    return each_distinct(
        shapes, lambda text: text.str.strip_chars('"').str.replace_all(rf"\b{NO_ID}\b", "-1")
    )


def plain_formats(formats: pl.Series) -> pl.Series:
    return each_distinct(formats, lambda text: text.str.replace_all(r"\bFORMAT_", ""))


def without_scope(names: pl.Series) -> pl.Series:
    """What follows the last slash of a name such as `Default/network/MatMul-op1`."""
    return each_distinct(names, lambda text: text.str.replace(r"(?s)^.*/", ""))


def joined_list(cells: pl.Series) -> pl.Series:
    """A framework op's shapes or dtypes, without the line break after each `;`."""
    return each_distinct(cells, lambda text: text.str.replace_all(r";\s+", ";"))


def api_levels(levels: pl.Series) -> pl.Series:
    renamed = {"hccl": "communication", "ascendcl": "acl"}
    return each_distinct(levels, lambda text: text.str.to_lowercase().replace(renamed))


def memory_components(names: pl.Series) -> pl.Series:
    return each_distinct(
        names, lambda text: text.str.to_lowercase().replace_strict(_ALLOCATORS, default=text)
    )


def link_kinds(links: pl.DataFrame, collectives: pl.DataFrame) -> pl.Expr:
    """The collective `kind` of each row of a communication matrix, from its `name`.

    The vendor names a reduce-scatter `reduce`. That is corrected in groups that ran no real reduce.
    """
    kinds = collective_kinds(links["name"])
    scattering, reducing = (
        pl.col("group").is_in(collectives.filter(kind=kind)["group"].unique().cast(TEXT).implode())
        for kind in ("reduce_scatter", "reduce")
    )
    is_misfiled = scattering & ~reducing & (kinds == "reduce")
    return pl.when(is_misfiled).then(pl.lit("reduce_scatter", TEXT)).otherwise(kinds).alias("kind")


def collective_kernel() -> dict[str, pl.Expr]:
    """The columns that make a row of `kernels` a collective."""
    return {"task_type": pl.lit("COMMUNICATION", TEXT), "role": pl.lit("collective", TEXT)}


def with_kernel_roles(kernels: pl.DataFrame) -> pl.DataFrame:
    """Add `role` by `name` and `task_type`, and read the type `HCCL` as `COMMUNICATION`."""
    task_type = pl.col("task_type")
    is_inside = each_distinct(kernels["name"], lambda n: n.str.contains(SERVING_KERNELS))
    is_named = each_distinct(kernels["name"], lambda name: name.str.starts_with("hcom_"))
    is_collective = task_type.is_in(["HCCL", "COMMUNICATION"]).fill_null(pl.lit(is_named))
    return kernels.with_columns(
        task_type=pl.when(is_collective).then(pl.lit("COMMUNICATION", TEXT)).otherwise(task_type),
        role=pl.when(is_inside)
        .then(pl.lit("in_collective", TEXT))
        .when(is_collective)
        .then(pl.lit("collective", TEXT))
        .otherwise(pl.lit("compute", TEXT)),
    )
