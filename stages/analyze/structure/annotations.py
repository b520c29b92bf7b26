"""The ranges that serving engines and training scripts put around each step."""

from typing import NamedTuple

import polars as pl

from pipeline.run_cache import cached_for_run
from stages.algorithms.text_columns import each_distinct
from stages.model.tables.host import HOST_OPS


class _Spelling(NamedTuple):
    """Patterns for a range's name. One that has both phases' patterns is a mixed step."""

    step: str
    prefill: str | None = None
    decode: str | None = None


# The first that a profile has is used.
_SPELLINGS = (
    # vLLM counts requests and, in brackets, tokens: execute_context_1(512)_generation_7(7).
    _Spelling(r"^execute_(\d+_)?context_\d+", r"context_[1-9]", r"generation_[1-9]"),
    _Spelling(r"^execute_new_\d+_cached_\d+", r"new_[1-9]", r"cached_[1-9]"),
    # SGLang names the forward mode: step[EXTEND bs=2 toks=900]. A draft model's pass is no step.
    _Spelling(
        r"^step\[(EXTEND|DECODE|MIXED|IDLE|(TARGET_)?VERIFY|SPLIT_PREFILL|DLLM_EXTEND)\b",
        r"EXTEND|PREFILL|MIXED",
        r"DECODE|VERIFY|MIXED",
    ),
    # The first scope of a step in vLLM's and vLLM-Ascend's model runners.
    _Spelling(r"^(gpu_model_runner: preprocess|prepare input)$"),
    # torch_npu's mstx range around a step, in a dump that lacks the framework's own records.
    _Spelling(r"^ProfilerStep#\d{1,18}$"),
    # torch_npu's mstx range under dynamic profiling, which scripts copy.
    _Spelling(r"^[Ss]tep[ _#]?\d{1,18}$"),
)
_OWN_NUMBER = r"^(?:ProfilerS|[Ss])tep[ _#]?(\d{1,18})$"


def step_ranges(ops: pl.DataFrame, text: str | None = None) -> pl.DataFrame:
    """The `start_ns`, `duration_ns`, `phase` and own `number` of the ranges that begin steps.

    With `text`, they are those whose name has it. A range inside another is left out.
    """
    return _step_ranges(ops, text) if ops.height else _no_step_ranges()


@cached_for_run
def _no_step_ranges() -> pl.DataFrame:
    return _step_ranges(HOST_OPS.empty(), None)


def _step_ranges(ops: pl.DataFrame, text: str | None) -> pl.DataFrame:
    names = ops["name"].unique().drop_nulls()
    strings = names.cast(pl.String)
    if text is None:
        matches = (strings.str.contains(one.step) for one in _SPELLINGS)
        is_step = next((one for one in matches if one.any()), strings.is_null())
    else:
        is_step = strings.str.contains(text, literal=True)
    ranges = ops.select("name", "start_ns", "duration_ns")
    ranges = ranges.filter(pl.col("name").is_in(names.filter(is_step).implode())).drop_nulls()
    end = pl.col("start_ns") + pl.col("duration_ns")
    ranges = ranges.sort("start_ns").filter((end > end.cum_max().shift()).fill_null(True))
    return ranges.with_columns(
        phase=each_distinct(ranges["name"], _phases),
        number=pl.col("name").cast(pl.String).str.extract(_OWN_NUMBER).cast(pl.Int64),
    )


def _phases(names: pl.Series) -> pl.Series:
    name = pl.col(names.name)
    phases = [
        pl.when(name.str.contains(one.step)).then(
            phase_of(name.str.contains(one.prefill), name.str.contains(one.decode))
        )
        for one in _SPELLINGS
        if one.prefill and one.decode
    ]
    return names.to_frame().select(pl.coalesce(phases)).to_series()


def phase_of(has_prefill: pl.Expr, has_decode: pl.Expr) -> pl.Expr:
    return (
        pl.when(has_prefill & has_decode)
        .then(pl.lit("mixed"))
        .when(has_prefill)
        .then(pl.lit("prefill"))
        .when(has_decode)
        .then(pl.lit("decode"))
    )
