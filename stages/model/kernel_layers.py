"""Tells which layer each kernel ran in."""

import polars as pl


def with_layers(kernels: pl.DataFrame, layers: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Add these columns of `layers` to rows that have `device` and `kernel_id`, in their order.

    They are null for a kernel that is in no layer. Both frames are of one profile.
    """
    found = (
        kernels.select("device", "kernel_id")
        .with_row_index("row")
        .sort("kernel_id")
        .join_asof(
            layers.select("device", "first_kernel_id", "last_kernel_id", *columns),
            left_on="kernel_id",
            right_on="first_kernel_id",
            by="device",
            check_sortedness=False,
        )
        .sort("row")
    )
    is_inside = pl.col("kernel_id") <= pl.col("last_kernel_id")
    return kernels.with_columns(found.select(pl.when(is_inside).then(one) for one in columns))
