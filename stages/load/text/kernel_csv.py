"""kernel_details.csv, op_summary.csv and task_time.csv."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.errors import ProfileError
from pipeline.problems import Problems
from pipeline.spilled import Spilled
from stages.algorithms.text_columns import each_distinct
from stages.formats.csv_columns import CsvFile
from stages.formats.row_storage import Storage
from stages.load.repeated_rows import without_repeats
from stages.load.text.old_layout import device_of_file
from stages.load.vendor_spellings import known_ids, plain_formats, plain_shapes, with_kernel_roles
from stages.model.counter_columns import counter_column
from stages.model.implausible_times import CaptureSpan, within_capture
from stages.model.kernel_kinds import CUBE_COUNTERS
from stages.model.overlong_kernels import with_overruns_cut
from stages.model.tables.device import COUNTERS

_NAME = ("Name", "Op Name")
_START = ("Start Time(us)", "Task Start Time(us)")
_OLD_START = "Task Start Time"
"""The start's header in msprof's exports until mid-2023, when it was in nanoseconds."""
_DURATION = ("Duration(us)", "Task Duration(us)")


@dataclass(frozen=True)
class KernelFile:
    rows: pl.DataFrame
    """Columns of `kernels`, and `CUBE_COUNTERS`. The step that the file states is `stated_step`."""
    counters: Spilled
    """Columns of `counters`. A kernel's `csv_row` is its row here."""
    counter_headers: list[str]
    has_contexts: bool | None


def read_kernels(
    paths: Sequence[Path],
    with_counters: bool,
    span: CaptureSpan | None,
    problems: Problems,
    storage: Storage,
) -> KernelFile:
    parts: list[pl.DataFrame] = []
    counters: list[Spilled] = []
    for path in paths:
        is_old = device_of_file(path) is not None
        csv = CsvFile(path, [*_START, _OLD_START] if is_old else _START, problems, storage)
        rows = _kernels(csv)
        headers = [header for header in map(_as_written, csv.headers) if counter_column(header)]
        if with_counters:
            _note_unknown_counters(csv, headers, problems)
        # A kernel's kind must not depend on which tables are wanted.
        wanted = [one for one in headers if with_counters or counter_column(one) in CUBE_COUNTERS]
        first_row = sum(one.height for one in counters)
        own = Spilled.held(rows.select("start_ns")).with_row_numbers("csv_row", first_row)
        own = own.select("csv_row")
        for column in _counters(rows, csv, wanted):
            own = own.with_columns(storage.keep(column))
        counters.append(own)
        rows = rows.hstack(own.read(*(name for name in ("csv_row", *CUBE_COUNTERS) if name in own)))
        parts.append(_timed(rows, span, path, problems))
    if not any(map(len, parts)):
        raise ProfileError(
            f"{paths[0]}: has no kernel with a start and a duration. "
            "Check that the capture covered some work, and export it again."
        )
    has_contexts = csv.has("Context ID") if csv.has("Task ID") else None
    rows = without_repeats(pl.concat(parts, how="diagonal"), paths[0], problems)
    rows = with_overruns_cut(rows, paths[0], problems)
    return KernelFile(rows, _end_to_end(counters), headers, has_contexts)


def _end_to_end(counters: Sequence[Spilled]) -> Spilled:
    """The counters of several files. One that a file lacks is null in its rows."""
    dtypes = {name: dtype for one in counters for name, dtype in one.schema.items()}
    nulls = (Spilled.held(pl.DataFrame(schema=dtypes).clear(one.height)) for one in counters)
    return Spilled.concat(map(Spilled.with_columns, nulls, counters))


def _kernels(csv: CsvFile) -> pl.DataFrame:
    csv.require(*_NAME)
    csv.require(*_DURATION)
    rows = pl.DataFrame(
        {
            "device": _devices(csv),
            "stated_step": csv.integer("Step Id"),
            "stream": csv.integer("Stream ID"),
            "task_id": csv.integer("Task ID"),
            "context_id": csv.integer("Context ID"),
            "model_id": csv.integer("Model ID"),
            "name": _names(csv),
            "op_type": csv.text("Type", "OP Type"),
            "task_type": _upper(csv.text("Accelerator Core", "Task Type")),
            "start_ns": _starts(csv, _START, _OLD_START),
            "duration_ns": csv.duration_ns(*_DURATION),
            "op_state": each_distinct(csv.text("OP State"), lambda text: text.str.to_lowercase()),
            "block_num": csv.integer("Block Dim", "Block Num"),
            "mix_block_num": csv.integer("Mix Block Dim", "Mix Block Num"),
            "hf32": _upper(csv.text("HF32 Eligible")).is_in(["YES", "TRUE"]),
            **{
                f"{side}_{column}": clean(csv.text(f"{side} {header}"))
                for side in ("input", "output")
                for column, header, clean in (
                    ("shapes", "Shapes", plain_shapes),
                    ("dtypes", "Data Types", pl.Series.clone),
                    ("formats", "Formats", plain_formats),
                )
            },
        }
    )
    # The vendor prints 0 blocks where it knows nothing of the op: at level 0, and for a collective.
    is_described = pl.col("op_type").is_not_null() & (pl.col("role") != "collective")
    has_blocks = is_described | (pl.col("block_num") > 0)
    return with_kernel_roles(rows).with_columns(
        known_ids("stream", "task_id", "context_id", "model_id"),
        *(pl.when(has_blocks).then(name) for name in ("block_num", "mix_block_num")),
    )


def _starts(csv: CsvFile, in_us: Sequence[str], in_ns: str) -> pl.Series:
    return csv.time_ns(*in_us) if csv.has(*in_us) else csv.integer(in_ns)


def _devices(csv: CsvFile) -> pl.Series:
    stated = csv.integer("Device_id").cast(pl.Int32, strict=False)
    device = device_of_file(csv.path)
    return stated if device is None else stated.fill_null(device)


def _names(csv: CsvFile) -> pl.Series:
    """Kernel names. MindSpore's prefix `launching op/` is removed here only before `hcom_`."""
    return each_distinct(csv.text(*_NAME), lambda name: name.str.replace(r"^.*/hcom_", "hcom_"))


def _as_written(header: str) -> str:
    """A counter's header as the profiler spells it: with underscores where someone typed spaces."""
    return "_".join(header.replace(" (", "(").split())


def _upper(texts: pl.Series) -> pl.Series:
    return each_distinct(texts, lambda text: text.str.to_uppercase())


def _counters(rows: pl.DataFrame, csv: CsvFile, headers: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The columns of `counters` under these headers, one at a time."""
    cycles = {
        "aic": csv.integer("aic_total_cycles", "total_cycles"),
        "aiv": csv.integer("aiv_total_cycles"),
    }
    for header in headers:
        name = str(counter_column(header))
        if name.endswith("_ns"):
            # The vendor divides cycles by the block count, and prints 0 where it has none.
            values = csv.duration_ns(header)
            side = name.partition("_")[0]
            did_not_run = pl.lit(cycles[side] == 0)
            is_known = pl.col("block_num").is_not_null() | (values > 0) | did_not_run
            yield rows.select(pl.when(is_known).then(values).alias(name))
        elif name.endswith("_total_cycles"):
            yield cycles[name.partition("_")[0]].to_frame(name)
        elif COUNTERS.schema[name] == pl.Int64:
            yield csv.integer(header).to_frame(name)
        elif COUNTERS.schema[name] == pl.Float64:
            yield csv.number(header).to_frame(name)


def _note_unknown_counters(csv: CsvFile, headers: Sequence[str], problems: Problems) -> None:
    unknown = [
        header
        for header in map(_as_written, csv.headers)
        if header.lower().startswith(("aic_", "aiv_")) and header not in headers
    ]
    detail = f"Counters that npuflow has no column for, such as {', '.join(unknown[:3])}."
    problems.note(csv.path, "unknown_counters", len(unknown), detail)


def read_tasks(
    path: Path, span: CaptureSpan | None, problems: Problems, storage: Storage
) -> pl.DataFrame:
    csv = CsvFile(path, ["task_start(us)", "task_start(ns)"], problems, storage)
    csv.require("task_time(us)")
    columns = {
        "device": _devices(csv),
        "name": csv.text("kernel_name"),
        "task_type": csv.text("kernel_type"),
        "stream": csv.integer("stream_id"),
        "task_id": csv.integer("task_id"),
        "start_ns": _starts(csv, ["task_start(us)"], "task_start(ns)"),
        "duration_ns": csv.duration_ns("task_time(us)"),
    }
    return without_repeats(_timed(pl.DataFrame(columns), span, path, problems), path, problems)


def _timed(
    rows: pl.DataFrame, span: CaptureSpan | None, path: Path, problems: Problems
) -> pl.DataFrame:
    rows = within_capture(rows, span, path, problems, may_be_under_way=True)
    start = pl.col("start_ns")
    # 0 is a time only in a file that is counted from its own start.
    is_missed = (start <= 0) & (start.max() >= 10**12)
    timed = rows.filter(~is_missed, pl.col("duration_ns") >= 0)
    detail = "Rows with a time of 0, no time or a negative duration. They are left out."
    problems.note(path, "no_time", len(rows) - len(timed), detail)
    return timed
