"""A user's package of stages. A toy profile is an empty trace with a list of numbers beside."""

import json
import os
import signal
import time
from pathlib import Path

import polars as pl
from pydantic import Field

from npuflow import Column, Options, ProfileError, Stage, Table
from pipeline.context import Notice

COLUMNS = [Column("device", pl.Int32), Column("step", pl.Int32), Column("value", pl.Int64)]
NUMBERS = Table("numbers", "A number.", COLUMNS, ["numbers"])
SUMS = Table("sums", "A device.", [COLUMNS[0], COLUMNS[2]], ["sums"])
TOTAL = Table("total", "The run.", [COLUMNS[2]], ["total"], run_wide=True)


class NumberOptions(Options):
    scale: int = Field(1, description="Multiplies each number.")
    chunk: int = Field(2, gt=0, description="Numbers in a chunk.")


def split(options, context):
    toy = json.loads(context.profile.source.read_text())["toy"]
    if "hold" in toy:  # tell the test who has this profile, and wait for it
        Path(f"{toy['hold']}.{os.getpid()}").write_text(str(pl.thread_pool_size()))
        while not Path(toy["hold"]).exists():
            time.sleep(0.02)
    if toy.get("do") == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if toy.get("do") == "refuse":
        raise ProfileError(f"{context.profile.source}: is broken.")
    if toy.get("do") == "crash":
        raise ZeroDivisionError("oops")
    if toy.get("do") == "hoard":
        bytearray(b"x") * (512 << 20)
    if toy.get("do") == "damage":
        context.problems.damage(context.profile.source, "cut", 1, "One number is cut.")
    context.state_rank(toy.get("late_rank", toy["rank"]))
    rows = toy["rows"]
    return [rows[start : start + options.chunk] for start in range(0, len(rows), options.chunk)]


def numbers(rows, options, context):
    """Read the numbers."""
    frame = pl.DataFrame(rows, NUMBERS.schema, orient="row")
    return {NUMBERS: frame.with_columns(pl.col("value") * options.scale)}


def sums(tables, options, context):
    """Add up each device."""
    rows = {"device": [context.device], "value": [tables[NUMBERS]["value"].sum()]}
    return {SUMS: SUMS.conform(pl.DataFrame(rows))}


class TotalOptions(Options):
    at_most: int | None = Field(None, description="A gate.")
    crash: bool = False


def total(tables, options, context):
    """Add up the run."""
    if options.crash:
        raise KeyError("oops")
    frame = tables[SUMS].select(pl.col("value").sum()).collect()
    over = options.at_most is not None and frame.item() > options.at_most
    context.notices.append(Notice("Total", [str(frame.item())], fails_gate=over))
    with context.files.create("total.txt") as path:
        path.write_text(str(frame.item()))
    return {TOTAL: frame}


def listing(tables, options, context):
    """Write the numbers as text."""
    with context.files.create(f"listing/{context.profile.id}/numbers.csv") as path:
        path.write_text(tables[NUMBERS].write_csv())


READ = Stage(numbers, [], [NUMBERS], "chunk", NumberOptions, split=split)
ADD = Stage(sums, [NUMBERS], [SUMS], "device")
ADD_ALL = Stage(total, [SUMS], [TOTAL], "run", TotalOptions)
LIST = Stage(listing, [NUMBERS])
RIVAL = Stage(sums, [NUMBERS], [SUMS], "device")
RAW_ONLY = Stage(listing, [NUMBERS], kinds=["raw"])
WHOLE = Stage(sums, [NUMBERS], [SUMS], "device", all_steps=True)
SIDED = Stage(listing, [NUMBERS], sided=True)
LOOP = Stage(numbers, [SUMS], [NUMBERS])
SLOPPY = Stage(lambda tables, options, context: {SUMS: tables[NUMBERS]}, [NUMBERS], [SUMS])


def plus_sum(tables, options, context):
    return {NUMBERS: tables[NUMBERS].with_columns(pl.col("value") + tables[SUMS]["value"].sum())}


def later_step(tables, options, context):
    return {NUMBERS: tables[NUMBERS].with_columns(pl.col("step") + 10, pl.col("value") * 2)}


REVISE = (
    Stage(plus_sum, [NUMBERS, SUMS], [NUMBERS], all_steps=True),
    Stage(later_step, [NUMBERS], [NUMBERS], all_steps=True),
)
RECORDED_LIST = Stage(listing, [NUMBERS], as_recorded=True)
