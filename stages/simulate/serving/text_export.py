"""Writes a serving job as the text exports that torch_npu leaves, one for each rank."""

import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stages.simulate.dump import ANSWERS, simulation_folder
from stages.simulate.serving.serving_job import ServingJob
from stages.simulate.serving.timing import GROUP_NAME, serve

_CANN, _HARDWARE, _HCCL = 1, 2, 3


def write_serving_job(job: ServingJob, folder: Path) -> pl.DataFrame:
    """Write the exports and the answers, and return the true steps of all ranks."""
    ranks = serve(job)
    kernels = pl.concat(rows.with_columns(rank="device") for rows in ranks)
    steps = kernels.group_by("rank", "step", maintain_order=True).agg(
        pl.col("phase", "start_ns").first(), kernel_count=pl.len()
    )
    with simulation_folder(folder):
        for rank, rows in enumerate(ranks):
            _write_rank(job, rank, rows, folder / f"synthetic_rank{rank}_ascend_pt")
        (folder / ANSWERS).mkdir()
        for name, table in (("kernels", kernels), ("steps", steps)):
            with (folder / ANSWERS / f"{name}.parquet").open("wb") as file:
                table.write_parquet(file)
    return steps


def _write_rank(job: ServingJob, rank: int, kernels: pl.DataFrame, folder: Path) -> None:
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    group = {"group_name": "tp", "global_ranks": list(range(job.tensor_parallel))}
    level = {"experimental_config": {"_profiler_level": "Level1"}}
    described = {
        folder / f"profiler_info_{rank}.json": {"config": level, "rank_id": rank},
        folder / "profiler_metadata.json": {
            "distributed_args": {"rank": rank, "world_size": job.tensor_parallel},
            "parallel_group_info": {GROUP_NAME: group},
        },
        output / "trace_view.json": list(_events(rank, kernels)),
    }
    for path, content in described.items():
        path.write_text(json.dumps(content), "utf-8")
    columns: dict[str, str | pl.Expr] = {
        "Device_id": "device",
        "Stream ID": "stream",
        "Name": "name",
        "Type": "op_type",
        "Accelerator Core": "task_type",
        "Start Time(us)": _microseconds("start_ns"),
        "Duration(us)": _microseconds("duration_ns"),
        "Input Shapes": pl.format('"{}"', "input_shapes"),
    }
    with (output / "kernel_details.csv").open("wb") as file:
        kernels.select(**columns).write_csv(file, null_value="N/A")


def _microseconds(column: str) -> pl.Expr:
    time = pl.col(column)
    return pl.format("{}.{}", time // 1000, (time % 1000).cast(pl.String).str.zfill(3))


def _events(rank: int, kernels: pl.DataFrame) -> Iterator[dict[str, object]]:
    for pid, name in ((_CANN, "CANN"), (_HARDWARE, "Ascend Hardware"), (_HCCL, "HCCL")):
        label = "CPU" if pid == _CANN else f"NPU {rank}"
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
        yield {"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}}
    threads = [(_HARDWARE, 2, "Stream 2"), (_HCCL, 0, f"Group {GROUP_NAME} Communication")]
    for pid, tid, name in threads:
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
    rows = kernels.with_columns(
        ts=_microseconds("start_ns"), launch=_microseconds("launch_ns"), id=pl.col("kernel_id") + 1
    )
    for row in rows.iter_rows(named=True):
        connection = {"connection_id": row["id"]}
        span = {"ph": "X", "name": row["name"], "ts": row["ts"], "dur": row["duration_ns"] / 1000}
        if row["role"] == "collective":
            message = {"data_type": "BFP16", "count": row["size_bytes"] // 2}
            yield span | {"pid": _HCCL, "tid": 0, "args": connection | message}
        else:
            task = {"Task Type": row["task_type"], "Physic Stream Id": row["stream"]}
            yield span | {"pid": _HARDWARE, "tid": row["stream"], "args": connection | task}
        if row["launch"] is not None:
            call = {"ph": "X", "name": "Node@launch", "ts": row["launch"], "dur": 3}
            yield call | {"pid": _CANN, "tid": 1, "args": connection | {"level": "node"}}
