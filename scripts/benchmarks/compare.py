"""`npuflow compare` beside `msprof-analyze compare` on a pair of large traces, and the cost of
pairing operators as their number grows."""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.table import TEXT
from scripts.benchmarks._repeat_step import repeat_step
from scripts.benchmarks._vendor import add_vendor_option, beside_vendor
from scripts.benchmarks.measure import NPUFLOW, Command, measure, report, scratch_folder
from stages.compare.compare_options import CompareOptions
from stages.compare.operators import TypicalStep, operator_pairs
from stages.model.tables.compare_sums import OP_SUMS

OPS_IN_A_LAYER = 120
DISTINCT_NAMES = 40
DROPPED_SHARE = 0.01


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench compare", description=__doc__)
    parser.add_argument("profiles", nargs="*", type=Path, help="two text exports of one step each")
    parser.add_argument("--megabytes", type=float, default=100, help="of each repeated trace")
    add_vendor_option(parser)
    parser.add_argument("--repeats", type=int, default=3, help="of npuflow; the median counts")
    parser.add_argument("--ops", type=int, default=1_000_000, help="to pair, a side; 0 for none")
    options = parser.parse_args(arguments)
    if len(options.profiles) not in (0, 2):
        parser.error("give two profiles, or none to time only the pairing")

    for count in (options.ops // 4, options.ops) if options.ops else ():
        code = f"from scripts.benchmarks.compare import pair_ops; pair_ops({count})"
        cost = measure([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
        report(f"pairing {count:,} ops a side", f"{cost}; {cost.stdout.strip()}")
    if options.profiles:
        _whole_command(options)


def pair_ops(count: int) -> None:
    """Pair two synthetic runs in the hard case: all layers alike, and ops missing from both."""
    random = np.random.default_rng(0)
    names = pl.Series([f"aten::op{number}" for number in range(DISTINCT_NAMES)], dtype=TEXT)
    layer = random.integers(0, DISTINCT_NAMES, OPS_IN_A_LAYER)
    model = np.resize(layer, round(count / (1 - DROPPED_SHARE)))
    kept = random.random((2, len(model))) >= DROPPED_SHARE
    both = []
    for own in kept:
        rows = pl.DataFrame({"name": names.gather(model[own])}).with_row_index("op_id")
        rows = OP_SUMS.conform(rows.with_columns(key="name", total_ns=1000))
        both.append(TypicalStep("synthetic", [], rows, rows))
    paired = operator_pairs(both, CompareOptions())["only_in"].null_count()
    print(f"{paired:,} pairs, of {kept.all(axis=0).sum():,} planted")


def _whole_command(options: argparse.Namespace) -> None:
    with scratch_folder() as scratch:
        sides, output = [scratch / "base_ascend_pt", scratch / "other_ascend_pt"], scratch / "out"
        for source, side in zip(options.profiles, sides, strict=True):
            repeat_step(source, side, round(options.megabytes * 1e6))
        ours = measure([*NPUFLOW, "compare", *sides, "-o", output], options.repeats, clear=output)
        report("npuflow compare", ours)
        theirs: Command = ["compare", "-bp", sides[0], "-d", sides[1]]
        beside_vendor(options.vendor, theirs, scratch / "vendor", "*.xlsx", ours)
