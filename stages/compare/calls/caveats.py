"""The ways in which a variant and the base are not alike, or are too little known."""

from collections.abc import Iterator

import polars as pl

from stages.compare.calls.ratios import Ratios

REPEATS_DIFFER = 1.25
_NOTABLE_SHARE = 0.01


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
    if round(ratios.repetitions, 2) != 1:
        yield "calls_differ" if whole["basis"] == "call" else "scaled_capture"
    elif whole["basis"] == "capture":
        yield "whole_capture"
    if whole["verdict"] == "untested":
        yield "untested"


def caveats_of_own(kernels: pl.DataFrame) -> Iterator[str]:
    """The same for the rows of one `KernelTimes`, whatever they are compared with."""
    if not kernels["input_shapes"].count():
        yield "no_shapes"
    notable = kernels.filter(pl.col("share") >= _NOTABLE_SHARE)
    if (notable["repeat_ratio"] > REPEATS_DIFFER).any():
        yield "repeats_differ"
