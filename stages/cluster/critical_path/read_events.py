"""Reads what the hosts and the devices did in the chosen steps of a job, and little else."""

import polars as pl

from pipeline.table import STREAMING, Scans, Table
from stages.algorithms.intervals import END, IS_TIMED
from stages.analyze.device_kernels import IS_COUNTED
from stages.analyze.idle_gaps import EXPLAINS_GAPS
from stages.cluster.critical_path.graph import COLLECTIVE, COPY, KERNEL, NEVER
from stages.cluster.critical_path.matched_calls import MATCH_COLUMNS, matched_calls
from stages.cluster.job_batches import CAPTURE
from stages.model.host_calls import SYNCHRONIZES
from stages.model.tables.account import CLOCK_SKEW
from stages.model.tables.device import KERNELS, TASKS
from stages.model.tables.host import API, OPS
from stages.model.tables.rank_summary import CALLS

_COPIES = r"^(cuda|cu|hip)Memcpy"
_READS_A_VALUE = "aten::_local_scalar_dense"
"""The op inside `item()`."""
_SPAN = ("start_ns", "duration_ns")
_CALL = [*CAPTURE, *_SPAN]


def read_events(
    scans: Scans, job: int, steps: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The rows of `steps`, their tasks and their blocking calls, all on one clock for the job.

    `steps` are rows of `typical_steps`. Each gains its number as `device_step`, which the other two
    refer to, and `shift_ns`, which takes its times back to its device's clock.
    """
    matched, offsets = matched_calls(scans, job, steps)
    skews = scans[CLOCK_SKEW].select(*CAPTURE, "skew_ns").collect(engine=STREAMING)
    skew = pl.col("skew_ns").fill_null(0)
    # The devices of a process stay in step with their host, so the first one's offset serves all.
    host_shift = (pl.col("offset_ns").fill_null(0) + skew).first().over("profile", "step")
    steps = (
        steps.join(skews, CAPTURE, "left", maintain_order="left")
        .join(offsets, [*CAPTURE, "step"], "left", maintain_order="left")
        .with_columns(host_shift_ns=host_shift, shift_ns=host_shift - skew)
        .with_columns(device_step=pl.int_range(pl.len()))
    )
    tasks, calls = _tasks(scans, steps, matched), _blocking_calls(scans, steps)
    moved = pl.col("begin_ns", "start_ns", "end_ns") - pl.col("shift_ns")
    return steps.with_columns(moved), tasks, calls


def _during(rows: pl.LazyFrame, steps: pl.DataFrame, keys: list[str]) -> pl.LazyFrame:
    """The rows that overlap a device's step, once for each such step."""
    bounds = ("device_step", "begin_ns", "end_ns", "shift_ns", "host_shift_ns")
    start = pl.col("start_ns")
    return (
        rows.filter(start < steps["end_ns"].max(), steps["begin_ns"].min() < END, IS_TIMED)
        .join(steps.lazy().select(*keys, *bounds), keys)
        .filter(start < pl.col("end_ns"), pl.col("begin_ns") < END)
    )


def _tasks(scans: Scans, steps: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    """Kernels, collectives and copies, in order of device step, stream and start."""
    shared = (*CAPTURE, "step", "stream", "name", "role", *_SPAN, "launch_ns")
    kernels = scans[KERNELS].select(*shared, "kernel_id", "op_type").filter(IS_COUNTED)
    others = scans[TASKS].select(shared).filter(EXPLAINS_GAPS)
    calls = scans[CALLS].select(*_CALL, "group", "overrun_ns")
    kernels_read, others_read, calls_read = (
        _during(rows, steps, CAPTURE).collect(engine=STREAMING) for rows in (kernels, others, calls)
    )
    calls_read = calls_read.select(*_CALL, "group", "overrun_ns").join(matched, _CALL, "left")
    role, start, end = pl.col("role"), pl.col("start_ns"), pl.col("end_ns")
    # A copy with no launch would make the host's delay before it pass for the device's.
    copies = others_read.filter(role == "copy", pl.col("launch_ns").is_not_null())
    waits = others_read.filter(role == "wait").select("device_step", "stream", last_wait="start_ns")
    is_collective = (role == "collective") | pl.col("overrun_ns").is_not_null()
    # Exports give no stream for a collective. Those of one group run in turn.
    of_group = -1 - pl.col("group").cast(pl.String).rank("dense").cast(pl.Int64).fill_null(0)
    queue = pl.coalesce("stream", pl.when(is_collective).then(of_group).otherwise(NEVER))
    ended = end.cum_max().over("stream")
    return (
        pl.concat([kernels_read, copies], how="diagonal")
        .lazy()
        .join(calls_read.lazy().sort("call").unique(_CALL, keep="first"), _CALL, "left")
        .sort("start_ns", "duration_ns", "kernel_id", "launch_ns")
        .join_asof(
            waits.lazy().sort("last_wait"),
            left_on="start_ns",
            right_on="last_wait",
            by=["device_step", "stream"],
            check_sortedness=False,
        )
        .with_columns(
            what=pl.when(is_collective)
            .then(COLLECTIVE)
            .otherwise(pl.when(role == "copy").then(COPY).otherwise(KERNEL)),
            stream=pl.struct("device_step", queue).rank("dense"),
            start_ns=pl.max_horizontal(start, "begin_ns") - pl.col("shift_ns"),
            end_ns=END - pl.col("overrun_ns").fill_null(0) - pl.col("shift_ns"),
            last_wait=pl.col("last_wait") - pl.col("shift_ns"),
            launch_ns=pl.col("launch_ns") - pl.col("host_shift_ns"),
            op_type=pl.coalesce("op_type", "name"),
        )
        .sort("stream", maintain_order=True)
        # The tasks of a stream can seem to overlap. The later one then loses that time.
        .with_columns(start_ns=pl.max_horizontal(start, ended.shift().over("stream")))
        .with_columns(
            end_ns=pl.max_horizontal(start, ended),
            launch_ns=pl.min_horizontal(pl.col("launch_ns").fill_null(NEVER), start),
            last_wait=pl.col("last_wait").fill_null(NEVER),
        )
        .select(
            *("device_step", "step", "stream", "what", "name", "op_type", "kernel_id"),
            *("start_ns", "end_ns", "launch_ns", "last_wait", *MATCH_COLUMNS),
        )
        .collect(engine="in-memory")
    )


def _blocking_calls(scans: Scans, steps: pl.DataFrame) -> pl.DataFrame:
    """The calls that can wait for a device, in order of start, in each process's first device step.

    Level 0 may record no such runtime call. The framework's `item()` then stands in for them.
    """
    hosts = steps.group_by("profile", "step").agg(
        pl.col("device_step", "shift_ns", "host_shift_ns").first(),
        (pl.col("begin_ns") - pl.col("shift_ns") + pl.col("host_shift_ns")).min(),
        (pl.col("end_ns") - pl.col("shift_ns") + pl.col("host_shift_ns")).max(),
    )
    name, shift = pl.col("name").cast(pl.String), pl.col("host_shift_ns")

    def named(table: Table, is_wanted: pl.Expr, hosts: pl.DataFrame) -> pl.DataFrame:
        rows = _during(scans[table].select("profile", "name", *_SPAN), hosts, ["profile"])
        return (
            rows.filter(is_wanted)
            .select(
                *("device_step", "name"),
                start_ns=pl.col("start_ns") - shift,
                end_ns=END - shift,
                is_copy=name.str.contains(_COPIES),
                is_op=pl.lit(table is OPS),
            )
            .collect(engine=STREAMING)
        )

    calls = named(API, name.str.contains(f"{SYNCHRONIZES}|{_COPIES}"), hosts)
    if OPS in scans and len(without := hosts.join(calls, "device_step", "anti")):
        calls = pl.concat([calls, named(OPS, pl.col("name") == _READS_A_VALUE, without)])
    return calls.sort("device_step", "start_ns", -pl.col("end_ns"), "name")
