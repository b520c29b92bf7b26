"""Totals by op type, by collective type and by API."""

from functools import partial

import polars as pl

from pipeline.context import Context
from pipeline.spilled import Spilled
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables, engine_for
from pipeline.windows import Given, Large, Windowed, Windows
from stages.model.op_types import RECORDED_TYPE
from stages.model.profile_kinds import EXPORTED, RAW
from stages.model.tables.device import KERNELS
from stages.model.tables.host import API
from stages.model.tables.raw import API_CALLS, OP_DURATIONS
from stages.model.tables.statistics import (
    API_STATISTIC,
    COMMUNICATION_STATISTIC,
    OP_STATISTIC,
    REPORTED_API,
)

_EXACT = pl.col("exact_ns")
_FIGURES = {
    "count": pl.len().cast(pl.Int64),
    "total_ns": _EXACT.sum(),
    "min_ns": _EXACT.min(),
    "mean_ns": _EXACT.mean(),
    "max_ns": _EXACT.max(),
}
_ROUNDED = (pl.col("total_ns", "min_ns", "mean_ns", "max_ns") + 0.5).floor().cast(pl.Int64)
_IN_COLLECTIVE = pl.col("task_type").is_in(["COMMUNICATION", "HCCL_AI_CPU"]).fill_null(False)


def _totals(durations: pl.DataFrame) -> Tables:
    ops = durations.lazy().filter(~_IN_COLLECTIVE).group_by("device", "op_type", "task_type")
    collectives = durations.lazy().filter("is_collective").group_by("device", "op_type")
    return {
        OP_STATISTIC: ops.agg(**_FIGURES).collect(engine=engine_for(durations)),
        COMMUNICATION_STATISTIC: collectives.agg(**_FIGURES).collect(engine=engine_for(durations)),
    }


def _with_shares(table: Table, totals: pl.DataFrame) -> pl.DataFrame:
    # Sums of doubles depend on their order in the last bits, which must not reach the output.
    total = pl.col("total_ns").round(2)
    shares = (
        totals.lazy()
        .sort(pl.exclude(_FIGURES))
        .with_columns(_ROUNDED, share=(total / total.sum().over("device")).fill_nan(0).round(12))
        # With no op types, as at level 0, there is nothing to tell apart.
        .filter(pl.col("op_type").is_not_null().any().over("device"))
        .sort("total_ns", descending=True, maintain_order=True)
    )
    return table.conform(shares.collect(engine="in-memory"))


def op_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    """Total the time of each op type, collective type and API."""
    return {
        table: _with_shares(table, rows) for table, rows in _totals(tables[OP_DURATIONS]).items()
    }


def _ops_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    parts = list(windows.map(_totals_in, _by_text(large[OP_DURATIONS], "op_type", windows)))
    return {table: _with_shares(table, pl.concat(one[table] for one in parts)) for table in _BY_OP}


def _totals_in(durations: Spilled, windows: Windows) -> Tables:
    return _totals(durations.read())


def _by_text(rows: Spilled, name: str, windows: Windows) -> list[Spilled]:
    """Windows that each have all rows of some texts, so that no sum of doubles is made in parts."""
    return [window for (window,) in windows.by_key((rows, pl.col(name).hash() // 2))]


def exported_op_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    if tables[KERNELS].is_empty():
        return {table: table.empty() for table in _BY_OP}
    durations = tables[KERNELS].with_columns(
        RECORDED_TYPE, exact_ns="duration_ns", is_collective=pl.col("role") == "collective"
    )
    return op_statistics({OP_DURATIONS: OP_DURATIONS.conform(durations)}, options, context)


def api_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    by_name = tables[API_CALLS].lazy().group_by("name", "level")
    totals = by_name.agg(**_FIGURES, variance_ns2=_EXACT.var(0)).collect(
        engine=engine_for(tables[API_CALLS])
    )
    # About the rounded mean, as the vendor has it.
    offset = pl.col("mean_ns") - (pl.col("mean_ns") + 0.5).floor()
    totals = totals.with_columns(_ROUNDED, (pl.col("variance_ns2") + offset**2).round_sig_figs(11))
    return {API_STATISTIC: API_STATISTIC.conform(totals.sort("name", "level"))}


def _api_in_windows(large: Large, small: Tables, options: Options, windows: Windows) -> Given:
    parts = windows.map(partial(_api_in, options), _by_text(large[API_CALLS], "name", windows))
    return {API_STATISTIC: pl.concat(parts).sort("name", "level")}


def _api_in(options: Options, calls: Spilled, windows: Windows) -> pl.DataFrame:
    return api_statistics({API_CALLS: calls.read()}, options, windows.context)[API_STATISTIC]


def exported_api_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    # The totals that a file reports are of the whole capture.
    if tables[API].is_empty() and context.chosen.window is None:
        return {API_STATISTIC: tables[REPORTED_API]}
    calls = tables[API].with_columns(exact_ns=pl.col("duration_ns").cast(pl.Float64))
    return api_statistics({API_CALLS: calls}, options, context)


_BY_OP = (OP_STATISTIC, COMMUNICATION_STATISTIC)

# A raw dump has durations finer than a nanosecond, which the vendor's totals keep.
STATISTICS = (
    Stage(op_statistics, [OP_DURATIONS], _BY_OP, kinds=[RAW], windowed=Windowed(_ops_in_windows)),
    Stage(
        api_statistics,
        [API_CALLS],
        [API_STATISTIC],
        kinds=[RAW],
        columns={API_CALLS: ["name", "level", "exact_ns"]},
        windowed=Windowed(_api_in_windows),
    ),
    Stage(exported_op_statistics, [KERNELS], _BY_OP, kinds=EXPORTED, as_recorded=True),
    Stage(exported_api_statistics, [API, REPORTED_API], [API_STATISTIC], kinds=EXPORTED),
)
