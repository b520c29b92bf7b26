"""The comparisons that are sums by a key: kernels, modules, API calls and collectives."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import TEXT, Table
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import ComparedRun, Runs
from stages.compare.side_by_side import StepSums, largest_first, side_by_side
from stages.model.tables import compare_sums as sums

# A profile that lists its kernels and has no collective ran none.
_HAS_KERNELS = pl.col("has_kernels")


def kernel_rows(run: ComparedRun, runs: Runs) -> pl.LazyFrame:
    """A side's kernel sums, without the cores or shapes that only one side recorded. Otherwise no
    kernel of a level 0 capture would match one of level 1."""
    typed = all(one.kernels_have("has_types") for one in runs)
    shaped, nothing = all(one.kernels_have("has_shapes") for one in runs), pl.lit(None, TEXT)
    return run.rows(sums.KERNEL_SUMS).with_columns(
        op_type=pl.coalesce("op_type", "name"),
        task_type=pl.col("task_type") if typed else nothing,
        input_shapes=pl.col("input_shapes") if shaped else nothing,
    )


def kernels(runs: Runs, options: CompareOptions, *keys: str) -> pl.DataFrame:
    """Compare the compute kernels by op type and by the further columns in `keys`."""
    keys = ("op_type", *keys)
    both = [StepSums.of(run, kernel_rows(run, runs), keys, recorded=_HAS_KERNELS) for run in runs]
    return largest_first(side_by_side(both, keys, options, with_noise=len(keys) == 1))


def by_keys(
    table: Table, keys: Sequence[str], runs: Runs, options: CompareOptions, per_process: bool
) -> pl.DataFrame:
    """Compare the rows of a table of sums that agree in `keys`."""
    both = [StepSums.of(run, run.rows(table), keys, per_process) for run in runs]
    return largest_first(side_by_side(both, keys, options))


def api(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    """Compare host calls one layer at a time, since a side may not have recorded every layer."""
    layer, keys, table = pl.col("layer"), ["layer", "name"], sums.API_SUMS
    layers = pl.concat(run.rows(table).select(layer.unique()) for run in runs).collect()
    parts = []
    for name in sorted(set(layers["layer"])):
        both = [StepSums.of(run, run.rows(table).filter(layer == name), keys, True) for run in runs]
        rows = side_by_side(both, keys, options)
        parts.append(rows if name == "framework" else rows.drop("base_self_ns", "other_self_ns"))
    return largest_first(pl.concat(parts, how="diagonal")) if parts else pl.DataFrame()


def collectives(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    table = sums.COLLECTIVE_SUMS
    both = [StepSums.of(run, run.rows(table), ["kind"], recorded=_HAS_KERNELS) for run in runs]
    return largest_first(side_by_side(both, ["kind"], options, with_noise=True))


def groups(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    rows = [run.rows(sums.COLLECTIVE_SUMS) for run in runs]
    has_roles = all(one.select(pl.col("role").count()).collect().item() for one in rows)
    group = pl.coalesce("role", "numbered_group") if has_roles else pl.col("numbered_group")
    both = [
        StepSums.of(run, one.with_columns(group=group), ["group"], recorded=_HAS_KERNELS)
        for run, one in zip(runs, rows, strict=True)
    ]
    compared = largest_first(side_by_side(both, ["group"], options))
    # If a side recorded no kernels, all its communication would wrongly look uncovered.
    unknown = [f"{run.side}_uncovered_ns" for run in runs if not run.has("has_kernels")]
    return compared.drop(unknown)
