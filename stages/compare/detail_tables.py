"""The comparisons that are sums by a key: kernels, modules, API calls and collectives."""

from collections.abc import Sequence

import polars as pl

from pipeline.table import TEXT, Table
from stages.compare.compare_options import CompareOptions
from stages.compare.compared_run import Run, Runs
from stages.compare.side_by_side import Sums, largest_first, side_by_side
from stages.model.tables.compare_sums import (
    API_SUMS,
    COLLECTIVE_SUMS,
    KERNEL_SUMS,
    MODULE_SUMS,
    TRANSFER_SUMS,
)

# A profile that lists its kernels and has no collective ran none.
_HAS_KERNELS = pl.col("has_kernels")


def both_have(runs: Runs, flag: str) -> bool:
    return all(run.kernels_have(flag) for run in runs)


def kernel_rows(run: Run, runs: Runs) -> pl.LazyFrame:
    """Keyed by only what both sides recorded, or nothing of level 0 would pair with level 1."""
    typed, nothing = both_have(runs, "has_types"), pl.lit(None, TEXT)
    return run.rows(KERNEL_SUMS).with_columns(
        op_type=pl.coalesce("op_type", "name") if typed else pl.col("name"),
        task_type=pl.col("task_type") if typed else nothing,
        input_shapes=pl.col("input_shapes") if both_have(runs, "has_shapes") else nothing,
    )


def kernels(runs: Runs, options: CompareOptions, *keys: str) -> pl.DataFrame:
    """By op type and these further keys."""
    keys = ("op_type", *keys)
    both = [Sums.of(run, kernel_rows(run, runs), keys, recorded=_HAS_KERNELS) for run in runs]
    return largest_first(side_by_side(both, keys, options, with_noise=len(keys) == 1))


def _plain(
    runs: Runs, options: CompareOptions, table: Table, keys: Sequence[str], per_process: bool
) -> pl.DataFrame:
    both = [Sums.of(run, run.rows(table), keys, per_process) for run in runs]
    return largest_first(side_by_side(both, keys, options))


def modules(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    return _plain(runs, options, MODULE_SUMS, ["phase", "path"], per_process=True)


def transfers(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    return _plain(runs, options, TRANSFER_SUMS, ["kind", "name"], per_process=False)


def api(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    """Layer by layer, since the capture's level decides which layers it has."""
    layer, keys = pl.col("layer"), ["layer", "name"]
    layers = pl.concat(run.rows(API_SUMS).select(layer.unique()) for run in runs).collect()
    parts = []
    for name in sorted(set(layers["layer"])):
        both = [Sums.of(run, run.rows(API_SUMS).filter(layer == name), keys, True) for run in runs]
        rows = side_by_side(both, keys, options)
        parts.append(rows if name == "framework" else rows.drop("base_self_ns", "other_self_ns"))
    return largest_first(pl.concat(parts, how="diagonal")) if parts else pl.DataFrame()


def collectives(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    both = [
        Sums.of(run, run.rows(COLLECTIVE_SUMS), ["kind"], recorded=_HAS_KERNELS) for run in runs
    ]
    return largest_first(side_by_side(both, ["kind"], options, with_noise=True))


def groups(runs: Runs, options: CompareOptions) -> pl.DataFrame:
    rows = [run.rows(COLLECTIVE_SUMS) for run in runs]
    has_roles = all(one.select(pl.col("role").count()).collect().item() for one in rows)
    group = pl.coalesce("role", "numbered_group") if has_roles else pl.col("numbered_group")
    both = [
        Sums.of(run, one.with_columns(group=group), ["group"], recorded=_HAS_KERNELS)
        for run, one in zip(runs, rows, strict=True)
    ]
    compared = largest_first(side_by_side(both, ["group"], options))
    # With no kernels to hide behind, all of a collective would look uncovered.
    unknown = [f"{run.side}_uncovered_ns" for run in runs if not run.has("has_kernels")]
    return compared.drop(unknown)
