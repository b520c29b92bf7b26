"""Totals by op type, by collective type and by API."""

import polars as pl

from pipeline.context import Context
from pipeline.stage import Options, Stage
from pipeline.table import Table, Tables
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
    "count": pl.len(),
    "total_ns": _EXACT.sum(),
    "min_ns": _EXACT.min(),
    "mean_ns": _EXACT.mean(),
    "max_ns": _EXACT.max(),
}
_ROUNDED = (pl.col("total_ns", "min_ns", "mean_ns", "max_ns") + 0.5).floor()


def _by_type(table: Table, durations: pl.LazyFrame, *keys: str) -> pl.DataFrame:
    totals = durations.group_by("device", *keys).agg(**_FIGURES).collect()
    # Sums of doubles depend on their order in the last bits, which must not reach the output.
    total = pl.col("total_ns").round(2)
    totals = totals.sort("device", *keys).with_columns(
        share=(total / total.sum().over("device")).fill_nan(0).round(12)
    )
    # With no op types, as at level 0, there is nothing to tell apart.
    typed = totals.filter(pl.col("op_type").is_not_null().any().over("device")).with_columns(
        _ROUNDED
    )
    return table.conform(typed.sort("total_ns", descending=True, maintain_order=True))


def op_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    """Total the time of each op type, collective type and API."""
    durations = tables[OP_DURATIONS].lazy()
    in_collective = pl.col("task_type").is_in(["COMMUNICATION", "HCCL_AI_CPU"]).fill_null(False)
    return {
        OP_STATISTIC: _by_type(
            OP_STATISTIC, durations.filter(~in_collective), "op_type", "task_type"
        ),
        COMMUNICATION_STATISTIC: _by_type(
            COMMUNICATION_STATISTIC, durations.filter("is_collective"), "op_type"
        ),
    }


def exported_op_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    durations = tables[KERNELS].with_columns(
        RECORDED_TYPE, exact_ns="duration_ns", is_collective=pl.col("role") == "collective"
    )
    return op_statistics({OP_DURATIONS: OP_DURATIONS.conform(durations)}, options, context)


def api_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    by_name = tables[API_CALLS].lazy().group_by("name", "level")
    totals = by_name.agg(**_FIGURES, variance_ns2=_EXACT.var(0)).collect(engine="streaming")
    # About the rounded mean, as the vendor has it.
    offset = pl.col("mean_ns") - (pl.col("mean_ns") + 0.5).floor()
    totals = totals.with_columns(_ROUNDED, (pl.col("variance_ns2") + offset**2).round_sig_figs(11))
    return {API_STATISTIC: API_STATISTIC.conform(totals.sort("name", "level"))}


def exported_api_statistics(tables: Tables, options: Options, context: Context) -> Tables:
    if tables[API].is_empty():
        return {API_STATISTIC: tables[REPORTED_API]}
    calls = tables[API].with_columns(exact_ns=pl.col("duration_ns").cast(pl.Float64))
    return api_statistics({API_CALLS: calls}, options, context)


_BY_OP = (OP_STATISTIC, COMMUNICATION_STATISTIC)

# A raw dump has durations finer than a nanosecond, which the vendor's totals keep.
STATISTICS = (
    Stage(op_statistics, [OP_DURATIONS], _BY_OP, kinds=[RAW]),
    Stage(api_statistics, [API_CALLS], [API_STATISTIC], kinds=[RAW]),
    Stage(exported_op_statistics, [KERNELS], _BY_OP, kinds=EXPORTED, as_recorded=True),
    Stage(exported_api_statistics, [API, REPORTED_API], [API_STATISTIC], kinds=EXPORTED),
)
