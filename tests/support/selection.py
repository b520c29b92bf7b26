"""Runs a profile whole and with a selection, and compares the tables."""

import shutil

import polars as pl
from polars.testing import assert_frame_equal

import npuflow

STAGES = [
    *("framework", "structure", "ranges", "op_tree", "statistics", "breakdown", "efficiency"),
    *("communication", "segments", "parquet"),
]
BY_START = ("kernels", "tasks", "api", "ops", "ranges", "collectives", "aicpu_ops")
PARTS = {
    "counters": ("kernels", "kernel_id"),
    "efficiency": ("kernels", "kernel_id"),
    "transfers": ("collectives", "collective_id"),
    "collective_times": ("collectives", "collective_id"),
}
BY_STEP = (
    *(*BY_START, *PARTS, "memory", "links"),
    *("steps", "breakdown", "idle_gaps", "segments", "step_time"),
)
START, END = pl.col("start_ns"), pl.col("start_ns") + pl.col("duration_ns")


def run(source, output, stages=STAGES, window_rows=None, prefer="raw", **select):
    """Each stored table by name, and the damage."""
    shutil.rmtree(output, ignore_errors=True)
    executor = {"window_rows": window_rows, "kind": "threads"}
    config = {"stages": stages, "prefer": prefer, "select": select, "executor": executor}
    npuflow.run(config, input=source, output=output)
    tables = {
        folder.name: pl.concat(map(pl.read_parquet, sorted(folder.glob("*.parquet"))))
        for folder in (output / "tables").iterdir()
    }
    return {**tables, "damage": tables["problems"].filter(severity="damage")}


def assert_same(found, wanted, name):
    try:
        assert_frame_equal(found, wanted, categorical_as_str=True, check_exact=True)
    except AssertionError as error:
        raise AssertionError(f"{name}: {error}") from error


def steps_as_in_whole(whole, source, output, steps, **more):
    """The tables of these steps, checked against the `whole` run's."""
    part = run(source, output, steps=steps, **more)
    for name in whole.keys() & BY_STEP:
        assert_same(part[name], whole[name].filter(pl.col("step").is_in(steps)), name)
    assert_same(part["damage"], whole["damage"], "damage")
    return part


def window_as_in_whole(whole, source, output, window, **more):
    """The tables of this time window, checked against the `whole` run's."""
    part = run(source, output, time_ns=list(window), **more)
    times = {**dict.fromkeys(BY_START, START), "memory": pl.col("time_ns")}
    for name in whole.keys() & times:
        inside = times[name].is_between(*window, closed="left")
        assert_same(part[name], whole[name].filter(inside), name)
    for name in whole.keys() & PARTS:
        owner, id_column = PARTS[name]
        key = ["profile", "device", id_column]
        wanted = whole[name].join(part[owner], key, "semi", maintain_order="left")
        assert_same(part[name], wanted, name)
    if "segments" in whole:
        start, end = START.clip(*window), END.clip(*window)
        cut = whole["segments"].with_columns(start, duration_ns=end - start)
        assert_same(part["segments"], cut.filter(pl.col("duration_ns") > 0), "segments")
        is_whole = ~pl.col("is_partial") & pl.col("step").is_not_null()
        uncut = part["step_time"].filter(is_whole)
        key = ["profile", "device", "step"]
        wanted = whole["step_time"].join(uncut, key, "semi", maintain_order="left")
        assert_same(uncut, wanted, "step_time")
    assert_same(part["damage"], whole["damage"], "damage")
    return part


def window_between(whole, first_share, last_share):
    """A window from the start of one kernel to that of another, by their places in the table."""
    starts = whole["kernels"]["start_ns"].sort()
    first, last = (starts[int(share * (len(starts) - 1))] for share in (first_share, last_share))
    return first, max(last, first + 1)
