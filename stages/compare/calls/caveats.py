"""The ways in which a variant and the base are not alike, or are too little known."""

from collections.abc import Iterator

import polars as pl

from stages.compare.calls.ratios import Ratios

REPEATS_DIFFER = 1.25
_NOTABLE_SHARE = 0.01
_LONG_WARMUP_SHARE, _LONG_WARMUP_CALLS = 0.25, 10


def caveats_of(ratios: Ratios) -> Iterator[str]:
    """Kinds of note, which are keys under `leaderboard.note` in the message catalogue."""
    kernels, whole = ratios.kernels, ratios.whole
    pairs = kernels.drop_nulls("base_kernel")
    if (pairs["name"] != pairs["base_name"]).any():
        yield "renamed"
    if pairs["inputs_differ"].any():
        yield "inputs_differ"
    if pairs.height < kernels.height or ratios.missing.height:
        yield "unpaired"
    # Fused kernels have no pair either, but then the variant has new ones in their place.
    if ratios.missing["share"].sum() > 0.5 and pairs["share"].sum() > 0.5:
        yield "less_work"
    if ratios.medians_mislead:
        yield "medians_mislead"
    if whole["basis"] == "capture" and _main_kernel_disagrees(ratios):
        yield "main_kernel_disagrees"
    if round(ratios.repetitions, 2) != 1:
        yield "calls_differ" if whole["basis"] == "call" else "scaled_capture"
    elif whole["basis"] == "capture":
        yield "whole_capture"
    if whole["verdict"] == "untested":
        yield "untested"


def _main_kernel_disagrees(ratios: Ratios) -> bool:
    """Without steps, a benchmark's set-up counts too, and can outweigh the kernel under test."""
    main, ratio = ratios.kernels.row(0, named=True), ratios.whole["ratio"]
    if ratio is None or (main["share"] or 0) <= 0.5:
        return False
    return bool(main["verdict"] == ("slower" if ratio < 1 else "faster"))


def caveats_of_own(kernels: pl.DataFrame) -> Iterator[str]:
    """The same for the rows of one `KernelTimes`, whatever they are compared with."""
    if not kernels["input_shapes"].count():
        yield "no_shapes"
    notable = kernels.filter(pl.col("share") >= _NOTABLE_SHARE)
    if (notable["repeat_ratio"] > REPEATS_DIFFER).any():
        yield "repeats_differ"
    if notable["mixes_cores"].any():
        yield "several_cores"
    warmup = pl.col("warmup_calls")
    is_long = (warmup > _LONG_WARMUP_SHARE * pl.col("calls")) & (
        warmup > _LONG_WARMUP_CALLS * pl.col("series_count")
    )
    if notable.filter(is_long, pl.col("input_shapes").is_null()).height:
        yield "long_warmup"
