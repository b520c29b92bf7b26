"""How `npuflow analyze` grows with the ranks of a simulated job, and what a rerun costs.

With --vendor and --export, also beside `msprof-analyze cluster` on copies of real ranks.
"""

import argparse
import json
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl

from scripts.benchmarks._vendor import add_vendor_option, run_vendor
from scripts.benchmarks.measure import NPUFLOW, Cost, measure, report, scratch_folder

_TENSOR, _PIPELINE = 2, 2


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench cluster", description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="*", default=[100, 1000], help="of each job")
    add_vendor_option(parser)
    parser.add_argument("--export", type=Path, help="a folder of ranks' torch_npu text exports")
    parser.add_argument("--vendor-ranks", type=int, default=64, help="how many copies to make")
    options = parser.parse_args(arguments)
    if any(ranks < 8 or ranks % (_TENSOR * _PIPELINE) for ranks in options.ranks):
        parser.error(f"--ranks: give multiples of {_TENSOR * _PIPELINE}, from 8")
    if bool(options.vendor) != bool(options.export):
        parser.error("--vendor and --export go together")

    costs = [_simulated(ranks) for ranks in options.ranks]
    if len(costs) > 1:
        first, last = costs[0], costs[-1]
        report(
            f"growth from {options.ranks[0]:,} to {options.ranks[-1]:,} ranks",
            f"time {last.wall_s / first.wall_s:.1f}x, CPU {last.cpu_s / first.cpu_s:.1f}x, "
            f"memory {last.peak_bytes / first.peak_bytes:.2f}x",
        )
    if options.vendor:
        cluster_beside_vendor(options.vendor, options.export, options.vendor_ranks)


def _simulated(ranks: int) -> Cost:
    with scratch_folder() as scratch:
        dumps, output, planted = scratch / "job", scratch / "out", ranks // 3
        shape = {"tensor": _TENSOR, "pipeline": _PIPELINE, "data": ranks // (_TENSOR * _PIPELINE)}
        # In a process of its own: a child's peak memory starts from that of its parent.
        subprocess.run(
            [*NPUFLOW, "simulate", "-o", str(dumps), "--fault", f"slow_kernels:{planted}"]
            + [f"--set={way}_parallel={size}" for way, size in shape.items()],
            check=True,
            capture_output=True,
        )
        command = [*NPUFLOW, "analyze", str(dumps), "-o", str(output)]
        first, again = measure(command), measure(command)
        stragglers = pl.read_parquet(output / "tables" / "stragglers").filter("is_straggler")
    if stragglers["rank"].to_list() != [planted]:
        raise SystemExit(f"Rank {planted} was slowed, but {stragglers['rank'].to_list()} is named.")
    report(f"analyze, {ranks:,} ranks (synthetic)", first)
    report("  rerun, nothing changed", f"{again}; {again.wall_s / first.wall_s:.1%} of the first")
    return first


def cluster_beside_vendor(vendor: Path, export: Path, ranks: int) -> None:
    """The vendor reads only each rank's summary files, so npuflow is also timed on those alone."""
    originals = sorted(path.parent for path in export.glob("*/profiler_info_*.json"))
    if not originals:
        raise SystemExit(f"{export}: has no rank folders with a profiler_info_N.json.")
    with scratch_folder() as scratch:
        job, output, theirs = scratch / "job", scratch / "out", scratch / "vendor"
        for rank in range(ranks):
            _copy_as(originals[rank % len(originals)], job / f"rank{rank}_1_ascend_pt", rank)
        slow = run_vendor(
            vendor, ["cluster", "-m", "all", "-d", job], theirs, "cluster_step_trace_time.csv"
        )
        report(f"msprof-analyze cluster -m all, {ranks} ranks", slow)
        config = scratch / "cluster.yaml"
        config.write_text("version: 1\nstages: [cluster, csv]\n")
        command = [*NPUFLOW, "run", str(config), "-i", str(job), "-o", str(output)]
        for label in ("with the timelines", "on the summary files alone"):
            ours = measure(command, clear=output)
            report(f"npuflow cluster, {label}", f"{ours}; {slow.wall_s / ours.wall_s:.2f}x as fast")
            for path in job.glob("*/ASCEND_PROFILER_OUTPUT/*"):
                if not path.name.startswith(("communication", "step_trace_time")):
                    path.unlink()


def _copy_as(original: Path, copy: Path, rank: int) -> None:
    (copy / "ASCEND_PROFILER_OUTPUT").mkdir(parents=True)
    for path in original.glob("ASCEND_PROFILER_OUTPUT/*"):
        if path.suffix in (".csv", ".json"):
            shutil.copyfile(path, copy / path.relative_to(original))
    for path in original.glob("profiler_info_*.json"):
        info = {**json.loads(path.read_text()), "rank_id": rank}
        (copy / re.sub(r"\d+", str(rank), path.name)).write_text(json.dumps(info))
