"""Gathers the timed sub-tasks of each collective into runs."""

import numpy as np
import polars as pl

from pipeline.context import Context
from pipeline.stage import Options
from pipeline.table import Tables
from stages.algorithms.arrays import frame_of, nullable, order_by, run_starts, sorted_by
from stages.assemble.aicpu_collectives import with_aicpu_collectives
from stages.assemble.match_tasks import with_origins
from stages.assemble.run_names import named_runs
from stages.model.collective_names import collective_kind, payload_bytes
from stages.model.collective_peers import with_peers
from stages.model.dump_metadata import device_info
from stages.model.implausible_times import with_collective_overruns_cut
from stages.model.tables import raw
from stages.model.tables.aicpu import AICPU_TASKS
from stages.model.tables.communication import COLLECTIVES, GROUPS, TRANSFERS
from stages.model.tables.host import STEPS

_NEVER = np.iinfo(np.int64).max


def gather_collectives(tables: Tables, options: Options, context: Context) -> Tables:
    return with_aicpu_collectives(_sent_by_host(tables, context), tables, context)


def _sent_by_host(tables: Tables, context: Context) -> Tables:
    device, launches = device_info(tables, context.device), tables[raw.LAUNCHES]
    matched = tables[raw.MATCHED_TASKS]
    rows = np.flatnonzero(matched["is_subtask"].to_numpy())
    if not len(rows):
        return {table: table.empty() for table in (raw.COLLECTIVE_RUNS, raw.SUBTASKS)}
    launch = matched["launch"].to_numpy()[rows]
    collective, run = launches["collective"].to_numpy()[launch], matched["run"].to_numpy()[rows]
    order = order_by(collective, run)
    rows, launch, collective, run = rows[order], launch[order], collective[order], run[order]
    begins_run = run_starts(collective, run)
    first, is_master = np.flatnonzero(begins_run), launches["is_master"].to_numpy()[launch]
    starts, durations, exact_starts, exact_durations, hccl_rows = (
        matched[name].to_numpy()[rows]
        for name in ("start_ns", "duration_ns", "exact_start", "exact_duration", "hccl_row")
    )

    # A run lasts from the first start to the last end of its master sub-tasks in the capture.
    sets_time = is_master & (starts >= device.begin_ns)
    start_ns = np.minimum.reduceat(np.where(sets_time, starts, _NEVER), first)
    end_ns = np.maximum.reduceat(np.where(sets_time, starts + durations, 0), first)
    exact_ends = np.where(sets_time, exact_starts + exact_durations, -np.inf)
    exact_start = np.minimum.reduceat(np.where(sets_time, exact_starts, np.inf), first)
    lead = rows[
        np.minimum.reduceat(np.where(sets_time, np.arange(len(rows)), len(rows) - 1), first)
    ]
    runs = tables[raw.HOST_COLLECTIVES][collective[first]].with_columns(
        matched["stream"][lead],
        matched["replayed"][lead],
        collective=collective[first],
        run=run[first],
        task_group=tables[raw.HCCL_TASKS]["group"].gather(
            nullable(np.maximum.reduceat(hccl_rows, first))
        ),
        counted=np.maximum.reduceat(starts, first) > device.begin_ns,
        start_ns=start_ns,
        end_ns=end_ns,
        exact_duration=np.maximum.reduceat(exact_ends, first) - exact_start,
    )
    origins = launches.select("model_id", "step", "op_id", "launch_ns")[runs["launch"]]
    runs = named_runs(runs.hstack(origins).with_row_index("row"))
    kept = runs.filter(pl.col("end_ns") >= device.begin_ns).sort("start_ns", "row")
    untimed = runs.height - kept.height
    detail = "skipped: collectives with no task on their main stream within the capture."
    context.problems.note(device.folder, "collectives_without_time", untimed, detail)
    kept = with_origins(kept, tables[STEPS]).with_columns(
        device=context.device,
        collective_id=pl.int_range(pl.len()),
        duration_ns=pl.col("end_ns") - pl.col("start_ns"),
    )
    cut = with_collective_overruns_cut(kept, device.folder, context.problems)
    if cut is not kept:
        is_whole = cut["duration_ns"] == kept["duration_ns"]
        kept = cut.with_columns(
            exact_duration=pl.when(is_whole).then("exact_duration").otherwise("duration_ns")
        )
    given = {raw.COLLECTIVE_RUNS: raw.COLLECTIVE_RUNS.conform(kept)}
    if context.wants(raw.SUBTASKS):
        ids = np.full(runs.height, -1)
        ids[kept["row"].to_numpy()] = np.arange(kept.height)
        columns = {
            "collective_id": ids[np.cumsum(begins_run) - 1],
            "row": rows,
            "is_master": is_master,
            "hccl_row": hccl_rows,
            "start_ns": starts,
            "duration_ns": durations,
        }
        given[raw.SUBTASKS] = frame_of(raw.SUBTASKS, columns, device=context.device)
    return given


def list_collectives(tables: Tables, options: Options, context: Context) -> Tables:
    kernels = tables[raw.JOINED_KERNELS]
    collectives = tables[raw.COLLECTIVE_RUNS].with_columns(
        kernels["kernel_id"].filter(kernels["role"] == "collective"),
        kind=collective_kind(pl.col("name")),
        size_bytes=payload_bytes(pl.col("count"), pl.col("dtype")),
    )
    collectives = with_peers(collectives, tables[TRANSFERS], tables[GROUPS], context.rank)
    return {COLLECTIVES: COLLECTIVES.conform(collectives)}


def list_transfers(tables: Tables, options: Options, context: Context) -> Tables:
    subtasks = tables[raw.SUBTASKS]
    ids = subtasks["collective_id"].to_numpy()
    order = order_by(ids)
    subtasks = subtasks[order[ids[order] >= 0]]
    details = tables[raw.HCCL_DETAILS].gather(nullable(subtasks["hccl_row"].to_numpy()))
    transfers = TRANSFERS.conform(subtasks.hstack(details))
    if tables[AICPU_TASKS].height:
        issued = TRANSFERS.conform(tables[AICPU_TASKS].drop_nulls("collective_id"))
        transfers = sorted_by(pl.concat([transfers, issued]), "collective_id")
    steps = tables[raw.COLLECTIVE_RUNS]["step"][transfers["collective_id"]]
    return {TRANSFERS: transfers.with_columns(steps)}
