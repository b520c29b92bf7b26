"""Names the runs of collectives as the vendor names them."""

import polars as pl

from stages.model.collective_names import AICPU_KERNEL


def named_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Name each run `<name>_<last 3 digits of the group>_<sequence>_<run>`.

    `sequence` counts a group's collectives from 0. It does not advance for one from before the
    capture, or for one that began before a collective already counted. `runs` are in the order
    of their calls, and those of one call have the same `collective` and `tick`.
    """
    base = pl.col("name").cast(pl.String)
    runs = runs.with_columns(
        group=pl.coalesce("task_group", "group").cast(pl.String),
        on_ai_cpu=base.str.contains(AICPU_KERNEL, literal=True),
        counted_tick=pl.when(pl.col("counted").any().over("collective")).then("tick").otherwise(0),
    )
    is_new = pl.col("counted_tick") > pl.col("counted_tick").cum_max().shift(fill_value=0)
    runs = runs.with_columns(
        sequence=is_new.cum_sum().cast(pl.Int64).over("group", "on_ai_cpu") - 1
    )
    digits = pl.col("group").fill_null("N/A").str.slice(-3)
    return runs.with_columns(
        name=pl.concat_str(base, digits, "sequence", pl.col("run") + 1, separator="_")
    )
