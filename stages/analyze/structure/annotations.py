"""The ranges that serving engines and training scripts put around each step."""

from typing import NamedTuple

import numpy as np
import polars as pl

from pipeline.run_cache import cached_for_run
from stages.algorithms.arrays import filtered, run_starts, sorted_by, with_values
from stages.algorithms.intervals import bounds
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
    if text is None:
        spellings = each_distinct(ops["name"], _spellings)
        is_step = spellings == (spellings.min() or 0)
    else:
        is_step = each_distinct(ops["name"], _has_text, text)
    ranges = filtered(ops[["name", "start_ns", "duration_ns"]], is_step)
    ranges = sorted_by(ranges.drop_nulls(), "start_ns")
    reach = np.maximum.accumulate(bounds(ranges)[1])
    ranges = filtered(ranges, run_starts(reach))
    names = ranges["name"]
    return with_values(
        ranges, phase=each_distinct(names, _phases), number=each_distinct(names, _own_numbers)
    )


def _spellings(names: pl.Series) -> pl.Series:
    """The place of the first spelling that each name has, or null."""
    name = pl.col(names.name)
    places = (pl.when(name.str.contains(one.step)).then(n) for n, one in enumerate(_SPELLINGS))
    return names.to_frame().select(pl.coalesce(places)).to_series()


def _has_text(names: pl.Series, text: str) -> pl.Series:
    return names.str.contains(text, literal=True)


def _own_numbers(names: pl.Series) -> pl.Series:
    return names.str.extract(_OWN_NUMBER).cast(pl.Int64)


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
