"""What an export leaves out, or gets wrong, of the collectives that the AI CPU issues."""

import polars as pl

from stages.algorithms.text_columns import each_distinct
from stages.model.collective_names import AICPU_KERNEL

_OWNER = ("device", "collective_id")
_HOST_PLANE, _MAIN_PLANE = 0, 1


def _names_ai_cpu_kernel(names: pl.Series) -> pl.Series:
    return each_distinct(names, lambda name: name.str.contains(AICPU_KERNEL, literal=True))


def unlisted(collectives: pl.DataFrame) -> pl.Expr:
    """The column of `kernels`. A fused op's collective is named after its kernel on the AI CPU."""
    return pl.when(_names_ai_cpu_kernel(collectives["name"])).then(True).alias("unlisted")


def ai_cpu_communicates(kernels: pl.DataFrame) -> bool:
    return _names_ai_cpu_kernel(kernels["name"].unique()).any()


def with_main_streams(transfers: pl.DataFrame) -> pl.DataFrame:
    """Make the AI CPU's main stream the master of each expanded collective.

    Plane 0 of such a collective has only the host's two tasks, which start it and wait for its end.
    The vendor takes those for the main stream, and so finds that it did nothing but wait.
    """
    plane = pl.col("plane")
    of_host = plane == _HOST_PLANE
    is_expanded = pl.all_horizontal(
        of_host.sum() == 2,
        *((of_host & (pl.col("name") == name)).any() for name in ("Notify_Record", "Notify_Wait")),
        (plane == _MAIN_PLANE).any(),
    ).over(_OWNER)
    stated = pl.col("is_master") if "is_master" in transfers else None
    return transfers.with_columns(
        is_master=pl.when(is_expanded).then(plane == _MAIN_PLANE).otherwise(stated)
    )
