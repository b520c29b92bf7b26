"""Loads the CSVs of `msprof op`: a kernel for each launch, with its blocks' counters combined.

The files have no start times, so `start_ns` is null and the kernels lie on no timeline.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.stage import Options, Stage
from pipeline.table import TEXT, Tables
from stages.algorithms.arrays import Flags, Floats
from stages.formats.csv_columns import CsvFile
from stages.model.counter_columns import counter_column
from stages.model.kernel_kinds import classified
from stages.model.profile_kinds import MSPROF_OP
from stages.model.tables.device import COUNTERS, DEVICES, KERNELS
from stages.sources import file_names

_DURATION = "Task Duration(us)"
_NAME = ("Op Name", "Kernel Name")
_CORES = {"vector": "AI_VECTOR_CORE", "cube": "AI_CORE", "aicore": "AI_CORE", "mix": "MIX_AIC"}
_SIDES = ("aic", "aiv")
_SUMMED = re.compile(r"_total_cycles$|_fops$|_kb$|_cache_(hit|miss_allocate)$|_local_l2_")
"""These count events or bytes. The others are times and rates, which are means over the blocks."""

_LARGEST_COUNTER = 1e15
"""Far above any real count or time. Sums of such values still fit in 64 bits."""

_Counters = dict[str, float]
"""A launch's counters, by their headers in an op summary."""


def load_launches(tables: Tables, options: Options, context: Context) -> Tables:
    problems, parts, failures = context.problems, [], []
    headers: dict[str, None] = {}
    for summary, counter_files in _launches(context.profile.parts):
        try:
            rows = _kernels(summary, problems)
        except ProfileError as error:
            failures.append((summary, error))
            continue
        if rows.height > 1:
            detail = "The summary has several launches, so these counters belong to none of them."
            problems.note(summary, "unmatched_counter_files", len(counter_files), detail)
        elif counters := _counters(counter_files, context):
            headers |= dict.fromkeys(counters)
            rows = rows.hstack(_as_columns(counters)).with_columns(has_counters=True)
        parts.append(rows)
    if not parts:
        raise failures[0][1]
    for path, failure in failures:
        _report_unreadable(path, failure, problems)
    detail = (
        "`msprof op` records how long a kernel took and not when, so there are no steps, idle "
        "time or timeline. `npuflow leaderboard` and `compare --gate kernels` compare such results."
    )
    rows = pl.concat(parts, how="diagonal").sort("device", maintain_order=True)
    problems.note(context.profile.path, "no_start_times", rows.height, detail)

    rows = rows.with_columns(kernel_id=pl.int_range(pl.len()).over("device"))
    measured = COUNTERS.conform(rows.filter("has_counters") if headers else pl.DataFrame())
    devices = rows.group_by("device", maintain_order=True).agg(pl.col("rated_mhz").first())
    devices = devices.with_columns(
        platform=pl.lit("npu"), counter_headers=pl.lit(list(headers), pl.List(pl.String))
    )
    return {
        KERNELS: KERNELS.conform(classified(rows, lambda: measured)),
        COUNTERS: measured,
        DEVICES: DEVICES.conform(devices),
    }


def _launches(files: Sequence[Path]) -> list[tuple[Path, list[Path]]]:
    """Each summary with its counter files, which follow it in a profile's `parts`."""
    launches: list[tuple[Path, list[Path]]] = []
    for path in files:
        if launches and file_names.OP_COUNTERS.fullmatch(path.name):
            launches[-1][1].append(path)
        else:
            launches.append((path, []))
    return launches


def _report_unreadable(path: Path, error: ProfileError, problems: Problems) -> None:
    problems.damage(path, "unreadable_file", 1, str(error).removeprefix(f"{path}: "))


def _kernels(path: Path, problems: Problems) -> pl.DataFrame:
    csv = CsvFile(path, [_DURATION], problems)
    csv.require(*_NAME)
    core = csv.text("Op Type").cast(pl.String).str.to_lowercase()
    rows = pl.DataFrame(
        {
            "device": csv.integer("Device Id").cast(pl.Int32, strict=False).fill_null(0),
            "name": csv.text(*_NAME),
            "task_type": core.replace_strict(_CORES, default=None, return_dtype=TEXT),
            "duration_ns": csv.duration_ns(_DURATION),
            "block_num": csv.integer("Block Dim", "Block Num"),
            "mix_block_num": csv.integer("Mix Block Dim", "Mix Block Num"),
            "rated_mhz": csv.number("Rated Freq"),
        }
    )
    # A row of totals that someone added has a label for a name, and no type.
    has_type = core.is_not_null() | (core.count() == 0)
    timed = rows.filter(pl.col("duration_ns") > 0, pl.col("name").is_not_null(), has_type)
    if timed.is_empty():
        raise ProfileError(
            f"{path}: has no kernel with a name and a number above 0 under '{_DURATION}'. Use the "
            "file as `msprof op` wrote it, or look in its log for why the launch was not measured."
        )
    detail = "Rows with no name, no type or no duration above 0. They are left out."
    problems.note(path, "no_time", rows.height - timed.height, detail)
    return timed.with_columns(role=pl.lit("compute", TEXT))


def _counters(files: Sequence[Path], context: Context) -> _Counters:
    """The counters in a launch's files. Each file is of a replay of its own, and repeats the
    cycles: those of PipeUtilization are kept, since its times and shares are made from them."""
    found: _Counters = {}
    unknown: set[str] = set()
    for path in sorted(files, key=lambda path: not path.name.lower().startswith("pipe")):
        try:
            csv = CsvFile(path, ["block_id"], context.problems)
            is_block = _is_block(csv)
            detail = "Rows that name no block, such as totals. They are left out."
            context.problems.note(path, "no_block", int((~is_block).sum()), detail)
            # As a list, so that a file that proves damaged gives none of its counters.
            for header, value in list(_over_blocks(csv, is_block, unknown)):
                found.setdefault(header, value)
        except ProfileError as error:
            _report_unreadable(path, error, context.problems)
    if context.wants(COUNTERS):
        listed = ", ".join(sorted(unknown)[:3])
        detail = f"Counters that npuflow has no column for, such as {listed}."
        context.problems.note(context.profile.path, "unknown_counters", len(unknown), detail)
    return found


def _is_block(csv: CsvFile) -> Flags:
    """A block has a number, as has its core (`vector1`) on the chips that name one."""
    numbered = csv.text("block_id").cast(pl.String).str.contains(r"\d").fill_null(False)
    on_core = csv.text("sub_block_id").cast(pl.String).str.contains(r"\d").fill_null(False)
    return (numbered & on_core if on_core.any() else numbered).to_numpy()


def _over_blocks(csv: CsvFile, is_block: Flags, unknown: set[str]) -> Iterator[tuple[str, float]]:
    """Each counter of a file, for the whole kernel. A row is one block, on one kind of core."""
    cycles = {side: _numbers(csv, f"{side}_total_cycles")[is_block] for side in _SIDES}
    if not any((own > 0).any() for own in cycles.values()):
        raise ProfileError(f"{csv.path}: has no block with cycles. Run `msprof op` again.")
    for header in csv.headers:
        plain = "_".join(header.lower().replace(" (", "(").split())
        if plain in ("", "block_id", "sub_block_id"):
            continue
        # A volume of data has one column for both kinds of core.
        own = [plain] if plain.startswith(_SIDES) else [f"{side}_{plain}" for side in _SIDES]
        columns = {
            one: name for one in map(_as_in_op_summary, own) if (name := counter_column(one))
        }
        if not columns:
            unknown.add(header)
            continue
        values = _numbers(csv, header)[is_block]
        for summary_header, column in columns.items():
            weights = cycles[column[:3]]
            ran = weights > 0
            known = ran & np.isfinite(values)
            if not ran.any():
                yield summary_header, 0.0
            elif not known.any():
                continue
            elif _SUMMED.search(column):
                yield summary_header, values[known].sum()
            elif column.endswith("_ns"):
                yield summary_header, values[known].mean()
            else:
                yield summary_header, np.average(values[known], weights=weights[known])


def _numbers(csv: CsvFile, header: str) -> Floats:
    """NaN where a cell is empty or infinite, as a rate over no time is."""
    values = csv.number(header).to_numpy()
    values = np.where(np.isfinite(values), values, np.nan)
    if (wrong := values[(values < 0) | (values > _LARGEST_COUNTER)]).size:
        raise ProfileError(
            f"{csv.path}: has {wrong[0]:g} under '{header}', which no counter can be. Use the file "
            "as `msprof op` wrote it."
        )
    return values


def _as_in_op_summary(header: str) -> str:
    """An op summary calls the cube's pipe `mac`."""
    header = re.sub(r"^aic_cube_(?!fops)", "aic_mac_", header).replace("_vec_fops", "_vector_fops")
    return header.replace("(gb/s)", "(GB/s)").replace("(kb)", "(KB)")


def _as_columns(counters: _Counters) -> pl.DataFrame:
    values = {str(counter_column(header)): value for header, value in counters.items()}
    return pl.DataFrame(
        pl.Series(name, [value], pl.Float64)
        if COUNTERS.schema[name] == pl.Float64
        else pl.Series(name, [round(value * (1000 if name.endswith("_ns") else 1))], pl.Int64)
        for name, value in values.items()
    )


MSPROF_OP_LOAD = Stage(load_launches, gives=[KERNELS, COUNTERS, DEVICES], kinds=[MSPROF_OP])
