"""What the match of host tasks and device tasks shows about lost records and a wrong clock."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.problems import printable
from pipeline.table import Tables
from stages.algorithms.arrays import Array, Flags, count, filtered, is_known
from stages.model.dump_metadata import device_info, dump_info
from stages.model.lost_records import if_many, lost_at_end, lost_at_start, lost_in_a_row
from stages.model.tables import raw
from stages.model.tables.aicpu import GROUP_STREAMS
from stages.model.task_keys import task_keys

_EARLIEST_NS = 5_000_000
_DRIFT = 2e-4
"""A kernel may seem to start before its launch by that time, plus this share of the time since the
capture began. Real captures show up to 41 microseconds, and rates that are off by 2e-5."""
_LATEST_NS = 100_000_000
"""In real captures, the promptest kernel starts within 3 ms of its launch."""
_SAMPLE = 2000
CLOCK_COLUMNS = ("launch", "start_ns", "is_op", "replayed")


def check_task_log(
    tables: Tables, launch_ns: Array, lost: Flags, found: Flags, context: Context
) -> None:
    """Report the host's ops that the device did not log. Each array has an entry for each."""
    device, problems = device_info(tables, context.device), context.problems
    # A graph's tasks have 0 for their time of launch, and need not ever run.
    lost = lost & (launch_ns > 0)
    first = lost_at_start(launch_ns, lost, found & (launch_ns > 0))
    if device.log_may_lack_start and not device.attached:
        detail = "the first ops are not in the task log, which has no .done file. Copy it again."
        problems.damage(device.folder, "lost_records", first, detail)
    else:
        detail = (
            "the first ops are not in the task log. The collector deleted old slices or began "
            "late, or else the log has lost its start."
        )
        problems.note(device.folder, "unmatched_at_edge", first, detail)
    if device.log_reaches_end and (last := lost_at_end(launch_ns, lost, found)):
        detail = (
            "the last ops are not in the task log. The capture was stopped before the device got "
            "to them, or else the log's last slices are lost."
        )
        problems.note(device.folder, "unmatched_at_edge", last, detail)
        lost &= launch_ns <= launch_ns[found].max()
    problems.damage(
        device.folder,
        "lost_records",
        lost_in_a_row(launch_ns, lost, found),
        "a run of the host's ops is not in the task log. Copy the dump again. If it is whole, "
        "the device hung or the process was killed.",
    )


def check_task_track(
    tables: Tables, tasks: pl.DataFrame, matched: Flags, device_only: Flags, context: Context
) -> None:
    """Report the device's `tasks` that the host lacks. The flags have an entry for each task."""
    work_streams = tables[GROUP_STREAMS]["stream"].to_numpy()
    if len(work_streams) and dump_info(tables).chip.is_v6:
        return  # its log has no streams by which to tell the AI CPU's tasks from the host's
    # The AI CPU and graphs from before the capture have streams that the host never names.
    streams = tasks["stream"].to_numpy()
    lost = device_only & (tasks["context"].to_numpy() < 0)
    of_host = np.setdiff1d(np.flatnonzero(np.bincount(streams[matched])), work_streams)
    lost[lost] = np.isin(streams[lost], of_host)
    size = lost_in_a_row(tasks["tick"].to_numpy(), lost, matched)
    detail = "a run of the device's tasks is not in task_track. Copy the dump again."
    context.problems.damage(dump_info(tables).folder / "host", "lost_records", size, detail)


def count_lost_contexts(
    ops: Flags, host_ids: list[Array], device_ids: list[Array], device_only: Flags
) -> int:
    """Count the host's ops that list no contexts, though the device logged some for them."""
    if not device_only.any():
        return 0
    host_contexts, device_contexts = host_ids[2], device_ids[2]
    host_keys, device_keys = (
        task_keys(stream[rows], task[rows], -1, batch[rows])
        for (stream, task, _, batch), rows in (
            (host_ids, ops & (host_contexts < 0)),
            (device_ids, device_only & (device_contexts >= 0)),
        )
    )
    return count(np.isin(host_keys, device_keys))


def report_lost_contexts(
    tables: Tables, lost: int, host_tasks: Iterable[pl.DataFrame], context: Context
) -> None:
    """No launch may be in two of the frames of `host_tasks`. They are read only if ops are lost."""
    if lost:
        listed = sum(one["launch"].filter(one["context"] >= 0).n_unique() for one in host_tasks)
        detail = "ops or collectives are not in context_id_info. Copy the dump again."
        path = dump_info(tables).folder / "host" / "data"
        context.problems.damage(path, "lost_records", if_many(lost, listed), detail)


def sample_stride(tasks: int) -> int:
    return tasks // _SAMPLE + 1


def check_clock(tables: Tables, sample: pl.DataFrame, context: Context) -> pl.DataFrame:
    """Compare a sample of tasks' starts with their `launch_ns`. Returns any damage as a row."""
    device = device_info(tables, context.device)
    is_launched = (sample["is_op"] & ~sample["replayed"]).to_numpy()
    sample = filtered(sample, is_launched & is_known(sample["launch_ns"]))
    launch_ns = sample["launch_ns"].to_numpy()
    delay_ns = sample["start_ns"].to_numpy() - launch_ns
    early = count(-delay_ns > _EARLIEST_NS + _DRIFT * np.abs(launch_ns - device.begin_ns))
    suspects = "cntvct in dev_start.log, or hwts_frequency in info.json"
    if if_many(early, len(sample) - early):
        detail = (
            f"kernels start up to {-delay_ns.min() / 1e6:,.0f} ms before their launches, so the "
            f"device's times are wrong. Check {suspects}, or copy the dump again."
        )
        context.problems.damage(device.folder, "bad_clock", 1, detail)
        row = (printable(device.folder), "bad_clock", detail)
        return pl.DataFrame([row], raw.MATCH_DAMAGE.schema, orient="row")
    if if_many(len(sample), 0) and delay_ns.min() > _LATEST_NS:
        detail = (
            f"kernels start {delay_ns.min() / 1e6:,.0f} ms or more after their launches. The "
            f"device had a backlog throughout, or else its times are wrong: check {suspects}."
        )
        context.problems.note(device.folder, "late_device", 1, detail)
    return raw.MATCH_DAMAGE.empty()
